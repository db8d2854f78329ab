"""The n-gram stage, and the bound on a model's examples, on the simulated encoder."""

import random
import zlib
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

import jev_runtime
from jev_runtime.cli.main import main
from jev_runtime.core.questions import Content
from jev_runtime.learning import training
from tests.release.recorded import assert_holds
from tests.support import topics
from tests.support.in_process import serving_in_process


class Counting(topics.Encoder):
    def __init__(self):
        super().__init__()
        self.texts = []

    def encode(self, texts, top=None):
        self.texts += (text.plain for text in texts)
        return super().encode(texts, top)


def columns(rows):
    return [row["state"] for row in rows], [row["labels"]["topic"] for row in rows]


TRAIN, (NEW, TRUTH) = (
    columns(topics.labelled(600, vague=0.2)),
    columns(topics.labelled(400, 1, 0.2)),
)
CLEAR, VAGUE = "cats1 cats2 cats3 filler1 filler2 filler3", "filler1 filler2 filler3 filler4"


@pytest.fixture(scope="module")
def model():
    return jev_runtime.fit(*TRAIN, encoder=Counting(), max_error=0.1)


def answers(model, texts):
    """And the texts that the encoder read for them."""
    model.encoder.texts.clear()
    found = [one["label"] for one in model.predict(texts)]
    return found, [text for text in model.encoder.texts if text != "probe"]


def without_stage(model):
    return model.with_learned({"label": model.manifest.learned["label"].but(early_exit=None)})


def test_sure_texts_skip_the_encoder_and_are_as_often_right(model):
    (staged, encoded), (plain, every) = answers(model, NEW), answers(without_stage(model), NEW)
    right, before = (np.array([a["choice"] for a in some]) == TRUTH for some in (staged, plain))
    assert (every, len(encoded) < len(NEW) / 2) == (NEW, True)
    assert right.mean() >= before.mean() - 0.003
    assert right[[a["x_certainty"]["accept"] for a in staged]].mean() > 0.9
    stages = model.quality["label"]["stages"]
    assert stages["encoder"] == pytest.approx(len(encoded) / len(NEW), abs=0.1)
    assert sum(stages.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "state",
    [
        f"{topics.OUTSIDER} for cats1 cats2 while bond markets fell across most of the world",
        f"{CLEAR} 配達が遅れていますので返金してください。荷物はどこにありますか",
        {"subject": CLEAR, "body": CLEAR},
        "",
    ],
)
def test_a_text_unlike_the_examples_gets_no_early_answer(model, state):
    found, encoded = answers(model, [state])
    assert (found, len(encoded)) == (answers(without_stage(model), [state])[0], 1)


def test_with_two_options_outsiders_are_still_caught():
    rng = random.Random(0)
    texts, labels = TRAIN[0], [label == "cats" for label in TRAIN[1]]
    model = jev_runtime.fit(texts, labels, encoder=Counting())
    outsiders = [
        " ".join(["dogs1", *(f"{rng.getrandbits(30):x}" for _ in range(9))]) for _ in range(100)
    ]
    staged, plain = (
        sum(a["x_certainty"].get("reason") == "unfamiliar" for a in answers(one, outsiders)[0])
        for one in (model, without_stage(model))
    )
    assert len(answers(model, NEW)[1]) < len(NEW) * 0.8
    assert staged >= 0.95 * plain > 50


def test_where_n_grams_are_sure_but_worse_they_do_not_answer():
    def means_fish(text):
        """By its last word, which is never spelt the same way twice."""
        return zlib.crc32(text.split()[-1].encode()) % 11 == 0

    class Knowing(topics.Encoder):
        def encode(self, texts, top=None):
            return super().encode([Content("fish") if means_fish(t.text) else t for t in texts])

    rng, (texts, labels) = random.Random(0), columns(topics.labelled(800))
    texts = [f"{text} {rng.getrandbits(40):x}" for text in texts]
    labels = ["fish" if means_fish(t) else x for t, x in zip(texts, labels, strict=True)]
    quality = jev_runtime.fit(texts, labels, encoder=Knowing()).quality["label"]
    assert quality["accuracy"] > 0.98 > 0.95 > quality["tfidf_accuracy"] > 0.88
    assert quality["stages"]["ngrams"] < 0.3


@pytest.mark.parametrize("lacking", ["examples", "an option's examples", "a single answer"])
def test_there_is_no_stage_where_it_could_not_be_validated(lacking):
    (texts, labels), options = TRAIN, {}
    if lacking == "examples":
        texts, labels = texts[:200], labels[:200]
    elif lacking == "a single answer":
        labels = [[label] for label in labels]
    else:
        criteria = dict.fromkeys([*topics.TOPICS, "mice"])
        options = {"questions": {"label": topics.TOPIC | {"criteria": criteria}}}
    assert answers(jev_runtime.fit(texts, labels, encoder=Counting(), **options), NEW)[1] == NEW


def test_the_service_gives_the_same_answers_alone_and_in_a_batch(model, tmp_path, monkeypatch):
    states, expected = NEW[:40], model.predict(NEW[:40])
    model.save(path := tmp_path / "pets.task")
    assert jev_runtime.load(path, topics.Encoder()).predict(states) == expected
    with serving_in_process(tmp_path, monkeypatch) as service:
        service.call("POST", "tasks/pets/import", content=path.read_bytes())
        first = service.decide(CLEAR)  # which shows that the encoder is the task's own
        service.models.encoded.clear()
        assert (service.decide(CLEAR), service.models.encoded) == (first, [])
        assert first["answers"]["label"]["x_certainty"]["accept"]

        batch = service.call("POST", "systemone/batch", {"states": states, "model": "task:pets"})
        assert [text.text for text in service.models.encoded] == answers(model, states)[1]
        for replies in (batch["results"], map(service.decide, states)):
            assert_holds([reply["answers"] for reply in replies], expected, tolerance=1e-4)

        service.models.encoder = 1
        service.decide(VAGUE)
        certainty = service.answer(CLEAR)[1]
        assert (certainty["accept"], "source" in certainty) == (False, False)


def test_the_report_and_the_metrics_give_each_stages_share(model, tmp_path, monkeypatch):
    model.save(path := tmp_path / "pets.task")
    with serving_in_process(tmp_path, monkeypatch) as service:
        service.call("POST", "tasks/pets/import", content=path.read_bytes())
        counter = service.app.state.metrics.task_answers = Mock()
        service.call("POST", "systemone/batch", {"states": NEW[:40], "model": "task:pets"})
        said = CliRunner(env={"JEV_URL": service.url}).invoke(main, "tasks show pets").stdout
    late = len(answers(model, NEW[:40])[1])
    counted = Counter(call.args[1]["stage"] for call in counter.inc.call_args_list)
    assert counted == {"ngrams": 40 - late, "encoder": late}
    assert f"{model.quality['label']['stages']['ngrams']:.0%} by n-grams alone" in said


def test_one_questions_answer_does_not_depend_on_whether_another_needs_the_encoder():
    texts, labels = TRAIN
    both = {"label": labels, "tags": [[label] for label in labels]}
    beside, encoded = answers(jev_runtime.fit(texts, both, encoder=Counting()), NEW)
    alone, fewer = answers(jev_runtime.fit(texts, labels, encoder=Counting()), NEW)
    assert len(fewer) < len(encoded) == len(NEW)
    assert_holds(beside, alone, tolerance=1e-4)


def test_a_model_keeps_a_bounded_number_of_examples_and_all_of_a_rare_options(monkeypatch):
    monkeypatch.setattr(training, "MOST_EXEMPLARS", 100)
    rows = [row for n, row in enumerate(topics.labelled(400)) if n % 4 or n < 40]
    model = jev_runtime.fit(*columns(rows), encoder=Counting())
    head, learned = model.heads["label"], model.manifest.learned["label"]
    kept = np.diff(head.starts, append=len(head.members)) - 1  # less the option's name
    assert dict(zip(learned.options, kept, strict=True)) == {
        "cats": 10,
        **dict.fromkeys(topics.TOPICS[1:], 30),
    }
    assert (len(model.exemplars), 0 < learned.exemplars_below < 0.5) == (104, True)
    texts, labels = columns(topics.labelled(200, 1))
    assert np.mean(np.array([a["choice"] for a in answers(model, texts)[0]]) == labels) > 0.98
