import asyncio
import json
import pickle
import re

import numpy as np
import pandas
import polars
import pyarrow
import pytest

from jev_runtime import AsyncClient, Client
from jev_runtime.core.errors import BadInput, RequestError
from tests.support import topics

ROWS = topics.labelled(200, seed=3)
TEXTS, TOPICS = [row["state"] for row in ROWS], [row["labels"]["topic"] for row in ROWS]
TABLE = {"id": [1, 2, 3], "text": ["cats1 cats2", None, "dogs1 dogs4"]}


@pytest.fixture
def client(taught):
    with Client(taught.url) as client:
        yield client


def watch(service):
    """The paths that are called from now on."""
    app, paths = service.app, []

    async def watched(scope, receive, send):
        paths.append(scope["path"])
        await app(scope, receive, send)

    service.app = watched
    return paths


@pytest.mark.parametrize(
    ("make", "rows_of"),
    [
        (lambda: pandas.DataFrame(TABLE, index=[7, 7, 0]), lambda t: t.to_dict("records")),
        (lambda: pandas.DataFrame(TABLE).convert_dtypes(), lambda t: t.to_dict("records")),
        (lambda: polars.DataFrame(TABLE), polars.DataFrame.to_dicts),
        (lambda: pyarrow.table(TABLE), pyarrow.Table.to_pylist),
        (lambda: pyarrow.record_batch(TABLE), pyarrow.RecordBatch.to_pylist),
        (lambda: pyarrow.table(TABLE).to_pylist(), list),
        (
            lambda: {name: np.array(cells) for name, cells in TABLE.items()},
            lambda t: pandas.DataFrame(t).to_dict("records"),
        ),
    ],
)
def test_a_table_comes_back_as_its_own_kind_with_answers(client, make, rows_of):
    given = make()
    found = client.classify(given, text_column="text", task="pets", top=2)
    rows = rows_of(found)
    assert (type(found), list(rows_of(given)[0])) == (type(given), ["id", "text"])
    assert [(row["id"], row["topic_verdict"] == "error") for row in rows] == [
        (1, False),
        (2, True),
        (3, False),
    ]
    assert (rows[2]["topic"], rows[1]["topic_error"]) == ("dogs", "row 2: it has no text")
    assert len(json.loads(rows[0]["topic_probabilities"])) == 2


@pytest.mark.parametrize(
    "kind", [list, iter, np.array, pandas.Series, polars.Series, pyarrow.array]
)
def test_a_column_of_texts_is_a_list_of_states(client, kind):
    found = client.classify(kind(TEXTS[:4]), task="pets")
    assert [(row["state"], row["topic"]) for row in found] == list(
        zip(TEXTS, TOPICS[:4], strict=False)
    )


def test_states_go_in_batches_within_the_services_limit(taught, client):
    taught.restart(limits={"batch_states": 20})
    paths, replies = watch(taught), client.decide_many(TEXTS, task="pets")
    assert [reply["answers"]["topic"]["choice"] for reply in replies] == TOPICS
    assert len(paths) < 40


def test_a_state_that_spoils_a_batchs_json_still_fails_alone(client):
    replies = client.decide_many(["cats1", "\ud800", 5, "dogs1"], task="pets")
    assert ["error" in reply for reply in replies] == [False, True, True, False]


def test_a_classifier_keeps_its_version_wherever_it_is_sent(taught, client):
    step = pickle.dumps(client.classifier(task="pets", text_column="text"))
    taught.define(questions={"other": {"type": "noul", "instructions": "Is it?"}})
    assert pickle.loads(step)(pyarrow.table(TABLE))["topic"].to_pylist() == ["cats", None, "dogs"]


@pytest.mark.parametrize(
    ("data", "options", "said"),
    [
        ("one text", {"task": "pets"}, "list or a column"),
        (pyarrow.table(TABLE), {"task": "pets", "text_column": "body"}, "no column 'body'"),
        (pyarrow.table({"topic": ["a"]}), {"task": "pets"}, "two columns"),
        (["a"], {}, "questions or a task"),
        (["a"], {"task": "pets@9"}, "a version 9"),
        (["a"], {"task": "pets", "samples": 0}, "samples"),
    ],
)
def test_a_wrong_call_is_named(client, data, options, said):
    with pytest.raises((BadInput, RequestError), match=said):
        client.classify(data, **options)


def test_a_task_is_taught_corrected_and_rolled_back_from_asyncio(service):
    async def scenario():
        async with AsyncClient(service.url) as client:
            await client.define("pets", {"topic": topics.TOPIC}, record=True)
            labels = {"topic": pandas.Series([*TOPICS[:59], None])}
            assert await client.add_examples("pets", TEXTS[:60], labels) == 59
            assert (await client.learn("pets"))["quality"]["topic"]["source"] == "learned"
            id_ = (await client.decide("fish1 fish3", task="pets"))["x_decision_id"]
            await client.feedback(id_, {"topic": "birds"})
            assert (await client.task("pets"))["examples"] == 60
            assert await client.review("pets") == []
            assert (await client.roll_back("pets"))["version"] == 0
            assert [version["serving"] for version in await client.versions("pets")] == [
                True,
                False,
            ]
            await client.delete_task("pets")
            return await client.tasks()

    assert asyncio.run(scenario()) == []


@pytest.mark.parametrize(
    ("data", "column"),
    [
        (pandas.DataFrame([["cats1", "dogs"]]), 0),
        ([("cats1", "dogs")], np.int64(0)),
        (polars.LazyFrame({"Text": ["cats1"], "pet": ["dogs"]}), "text"),
        ([{"text": "cats1", "note": pandas.NA}], ["text", "note"]),
    ],
)
def test_only_the_named_column_is_sent(taught, client, data, column):
    found = client.classify(data, text_column=column, task="pets")
    assert (type(found), taught.models.encoded[-1].plain.split()[-1]) == (type(data), "cats1")
    assert not re.search("dogs|NA", taught.models.encoded[-1].text)


def test_a_frames_labels_are_read_as_a_files(service):
    level = {"type": "score", "criteria": ["low", "high"]}
    questions = {"topic": topics.TOPIC, "big": {"type": "noul", "instructions": "?"}, "n": level}
    labels = {
        "topic": [" CATS", float("nan"), "dogs", pandas.NA],
        "big": np.array([1, 0, 1, 0]),
        "n": [np.int64(0), None, np.int64(1), 1.0],
    }
    with Client(service.url) as client:
        client.define("pets", questions)
        assert client.add_examples("pets", ["a ", "b", pandas.NA, "d"], labels) == 3
        with pytest.raises(RequestError, match="'cows' is not one of"):
            client.add_examples("pets", ["e", "f"], {"topic": ["cats", "cows"]})
    stored = service.call("GET", "tasks/pets/examples")["examples"]
    assert {one["state"]: one["labels"] for one in stored} == {
        "a": {"topic": "cats", "big": "yes", "n": "low"},
        "b": {"big": "no"},
        "d": {"big": "no", "n": "high"},
    }


def test_many_states_do_not_make_the_service_give_way_to_themselves(taught):
    with Client(taught.url) as client:
        client.decide_many(["dogs1 dogs2"], task="pets")
    assert not taught.app.state.access.scheduler.interactive_traffic
