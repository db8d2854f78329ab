"""`fit`, `predict`, `save` and `load`, on the simulated encoder."""

import subprocess
import sys

import pandas
import pytest

import jev_runtime
from jev_runtime.core.errors import BadInput, JevError
from tests.release.recorded import assert_holds
from tests.support import topics
from tests.support.in_process import serving_in_process
from tests.support.serving import ROOT

ROWS = topics.labelled(400, vague=0.1)
TEXTS, LABELS = [row["state"] for row in ROWS], [row["labels"]["topic"] for row in ROWS]
NEW = [row["state"] for row in topics.labelled(12, seed=1, vague=0.3)] + [topics.OUTSIDER]


def fit(texts=TEXTS, labels=LABELS, **options):
    return jev_runtime.fit(texts, labels, encoder=topics.Encoder(), **options)


def test_a_saved_model_answers_the_same_when_loaded_and_in_the_service(tmp_path, monkeypatch):
    model = fit(max_error=0.1)
    answers = model.predict(NEW)
    assert {answer["label"]["x_certainty"]["accept"] for answer in answers} == {True, False}
    model.save(path := tmp_path / "pets.task")
    assert jev_runtime.load(path, topics.Encoder()).predict(NEW) == answers
    with serving_in_process(tmp_path, monkeypatch) as service:
        task = service.call("POST", "tasks/pets/import", content=path.read_bytes())
        assert (task["examples"], task["quality"]) == (400, model.quality)
        assert_holds([service.decide(text)["answers"] for text in NEW], answers, tolerance=1e-4)
        exported = service.http.get("/v1/tasks/pets/export").content
        path.write_bytes(exported)
        assert jev_runtime.load(path, topics.Encoder()).predict(NEW) == answers


def test_labels_make_their_own_questions_and_may_be_a_frame():
    labels = {
        "dog": [x == "dogs" for x in LABELS],
        "tags": [[x] for x in LABELS],
        "n": [None, *map(topics.TOPICS.index, LABELS[1:])],
    }
    frame = pandas.DataFrame(labels, dtype=object)
    [answers] = fit(pandas.Series(TEXTS), frame).predict(["dogs1 dogs2 dogs3 filler1"])
    assert (answers["dog"]["noul"] > 0.8, answers["tags"]["selected"], answers["n"]["choice"]) == (
        True,
        ["dogs"],
        "1",
    )
    assert "accept" not in answers["dog"]["x_certainty"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"texts": "one text"}, "a list or a column"),
        ({"labels": LABELS[1:]}, "as many labels"),
        ({"texts": [None, *TEXTS[1:]]}, "text 0 is None"),
        ({"labels": ["cats"] * 400}, "takes 2 to"),
        ({"max_eror": 0.1}, "max_eror: unknown key"),
        (
            {"questions": {"q": {"type": "choice", "criteria": {"a": None, "b": None}}}},
            "'birds' is not one of",
        ),
    ],
)
def test_a_wrong_call_is_named(arguments, said):
    with pytest.raises(JevError, match=said):
        fit(**arguments)


def test_another_encoder_or_another_kind_of_file_is_refused(tmp_path):
    fit(TEXTS[:20], LABELS[:20]).save(path := tmp_path / "pets.task")
    with pytest.raises(BadInput, match="another encoder"):
        jev_runtime.load(path, topics.Encoder(1)).predict(NEW)
    path.write_text("text,label")
    with pytest.raises(BadInput, match="not a task file"):
        jev_runtime.load(path)


def test_the_real_encoder_works_inside_a_notebooks_event_loop(tmp_path):
    program = """
import asyncio, sys, pandas, jev_runtime
async def cell():
    rows = pandas.read_csv(sys.argv[1])
    jev_runtime.fit(rows["text"], rows["true_team"]).save("t.task")
    [answers] = jev_runtime.load("t.task").predict(["The courier has not brought my package."])
    print(answers["label"]["choice"], {"ray", "sqlalchemy", "torch", "fastapi"} & set(sys.modules))
asyncio.run(cell())
"""
    command = [sys.executable, "-c", program, ROOT / "examples/tickets.csv"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "shipping set()\n"
