"""Backfills. One test runs Ray Data; the others call its two steps in turn."""

import asyncio
import datetime
import json
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pandas
import polars
import pyarrow.fs
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from jev_runtime.cli.main import main
from jev_runtime.core.errors import Unavailable
from jev_runtime.files.places import Place
from loadtests.bench_backfill import kill_workers
from tests.support import topics
from tests.support.in_process import backfill_without_ray
from tests.support.serving import wait_until

ROWS = [
    {"id": str(n), "text": row["state"], "truth": row["labels"]["topic"]}
    for n, row in enumerate(topics.labelled(100, seed=9))
]
OPTIONS = ["--task", "pets", "--text-column", "text", "--output", "out", "--part-rows", "10"]


@pytest.fixture
def classify(taught, monkeypatch):
    Path("in/2026").mkdir(parents=True)
    pandas.DataFrame(ROWS[:35]).to_csv("in/a.csv", index=False, sep=";", encoding="utf-16")
    pandas.DataFrame(ROWS[35:60]).to_parquet("in/2026/b.parquet")
    pandas.DataFrame(ROWS[60:]).to_json("in/c.jsonl", orient="records", lines=True)
    Path("in/_SUCCESS").touch()
    Path("in/notes.md").write_text("not a table")

    def run(*arguments, fails=False):
        with monkeypatch.context() as patch:
            backfill_without_ray(patch)
            command = ["classify", *OPTIONS, "--url", taught.url, *arguments]
            result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run


def written():
    return sorted(pyarrow.parquet.read_table("out").to_pylist(), key=lambda row: int(row["id"]))


def is_complete():
    return [(r["id"], r["topic"]) for r in written()] == [(r["id"], r["truth"]) for r in ROWS]


@pytest.mark.system
def test_on_ray_data_a_killed_worker_and_an_interruption_lose_and_repeat_nothing(taught, classify):
    encode, held = taught.models.encode, []

    async def hold_one_part(texts, top):
        if any(text.text == ROWS[70]["text"] for text in texts):
            held.append(texts)
            await asyncio.Event().wait()
        return await encode(texts)

    taught.models.encode = hold_one_part
    command = [Path(sys.executable).with_name("jev-serve"), "classify", "in", *OPTIONS]
    with subprocess.Popen([*command, "--url", taught.url], stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: len(list(Path("out").glob("part-*"))) == 10 or process.poll(), 240)
            assert kill_workers(process.pid)
            wait_until(lambda: len(held) > 1, 120)  # Ray gave the part to another worker
        finally:
            process.send_signal(signal.SIGTERM)
            said = process.communicate()[1].decode()
    assert (process.returncode, "Traceback" in said) == (130, False), said

    taught.models.encode = encode
    taught.define(questions={"other": {"type": "noul", "instructions": "Is it?"}})
    said = classify("in")
    assert ("with task:pets@1" in said, "10 rows" in said, is_complete()) == (True, True, True)


def test_the_parts_are_one_table_to_any_reader_and_say_where_each_row_was(classify):
    assert "notes.md" in classify("in", "--set", "samples=1")
    assert is_complete()
    assert [(Path(r["source_file"]).name, r["source_row"]) for r in written()[34:36]] == [
        ("a.csv", 36),
        ("b.parquet", 1),
    ]
    assert len(pandas.read_parquet("out")) == len(polars.read_parquet("out/*.parquet")) == 100
    assert Path("out/_SUCCESS").exists()


def test_a_rerun_does_only_what_is_missing_or_new(taught, classify):
    classify("in/**/*.parquet", "in/?.csv")
    next(Path("out").glob("part-00000-00001-*")).unlink()
    taught.models.encoded.clear()
    assert "Wrote 50 rows" in classify(f"file://{Path.cwd()}/in")
    assert (len([text for text in taught.models.encoded if text]), is_complete()) == (50, True)
    assert "Wrote 0 rows" in classify("in")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["in", "--all-probabilities"], "another layout"),
        (["in", "--task", "pets@0"], "another task"),
        (["in/a.csv"], "no longer among the inputs"),
        (["in", "in/../in/a.csv"], "a.csv has changed"),
    ],
)
def test_a_rerun_that_would_mix_two_runs_is_refused_until_restarted(classify, arguments, said):
    classify("in")
    if "changed" in said:
        pandas.DataFrame(ROWS[:35]).to_csv("in/a.csv", index=False)
    assert said in classify(*arguments, fails=True)
    classify(*arguments, "--restart")
    assert len(written()) == (35 if "no longer" in said else 100)


def test_a_bad_file_or_a_passing_failure_stops_nothing_else(taught, classify, monkeypatch):
    monkeypatch.setattr("jev_runtime.client.connection.JITTER", (0, 0))
    encode = taught.models.encode

    async def flaky(texts, top):
        if any(text.text == ROWS[0]["text"] for text in texts):
            raise Unavailable("the encoder failed")
        return await encode(texts)

    taught.models.encode = flaky
    Path("in/d.csv").write_text("id,body\n1,cats1\n")
    said = classify("in", fails=True)
    assert ("d.csv: there is no column 'text'" in said, "the encoder failed" in said) == (
        True,
        True,
    )
    assert (len(written()), Path("out/_SUCCESS").exists()) == (90, False)

    taught.models.encode = encode
    Path("in/d.csv").write_text("id,text,truth\n100,,\n")  # it gave no part, so it may be mended
    assert "Wrote 11 rows" in classify("in")
    assert written()[-1]["topic_error"] == "row 2: it has no text"


def test_only_the_top_probabilities_are_kept_unless_all_are_asked_for(taught, classify):
    taught.define(questions={"n": {"type": "choice", "criteria": dict.fromkeys("abcdefg")}})
    for arguments, count in ((["--restart"], 5), (["--restart", "--all-probabilities"], 7)):
        classify("in/a.csv", *arguments)
        assert len(json.loads(written()[0]["n_probabilities"])) == count


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["in/*.xlsx"], "no table at"),
        (["in", "--output", "in/2026"], "holds other files"),
        (["in", "--output", "out.csv"], "name a folder"),
        (["nothing://x"], "cannot open this nothing address"),
    ],
)
def test_a_wrong_place_is_named(classify, arguments, said):
    assert said in classify(*arguments, fails=True)


def test_files_whose_columns_differ_give_one_table(classify):
    rows = [
        {"id": 0, "n": 1, "tags": None, "big": 2**60 + 1},
        {"id": 1, "n": 1.5, "tags": ["a"], "big": 0.5, "late": "x"},
    ]
    for row in rows:
        Path(f"in/{row['id']}.ndjson").write_text(json.dumps(row | {"text": "cats1"}))
    classify("in/*.ndjson")
    assert [[row[name] for name in ("n", "tags", "big", "late")] for row in written()] == [
        [1.0, None, str(2**60 + 1), None],
        [1.5, ["a"], "0.5", "x"],
    ]
    assert len(pandas.read_parquet("out")) == len(polars.read_parquet("out/*.parquet")) == 2


def test_parquets_own_types_come_out_as_they_went_in(classify):
    ids = pyarrow.array([uuid.UUID(int=7).bytes], pyarrow.uuid())
    table = pyarrow.table(
        {
            "id": [1],
            "text": ["cats1"],
            "until": [datetime.datetime(9999, 12, 31)],
            "ids": pyarrow.ListArray.from_arrays([0, 1], ids),
            "about": pyarrow.StructArray.from_arrays(
                [pyarrow.array(["{}"], pyarrow.json_())], ["j"]
            ),
        }
    )
    pyarrow.parquet.write_table(
        table, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    classify("spark.parquet")
    [row], [given] = written(), table.to_pylist()
    assert {name: row[name] for name in given} == given


@pytest.mark.parametrize("glob", ["my files/?.csv", "my%20files/[a-c].csv", "my files/#*"])
def test_a_glob_in_an_address_may_have_any_mark(classify, glob):
    Path("my files").mkdir()
    for name in ("a.csv", "#1.csv"):
        Path("my files", name).write_text("id,text\n1,cats1\n")
    assert "Wrote 1 rows" in classify(f"file://{Path.cwd()}/{glob}")


def test_no_folder_is_made_in_an_object_store(classify, monkeypatch):
    class Bucket(pyarrow.fs.LocalFileSystem):
        def create_dir(self, *_, **__):
            raise OSError("access denied")

    Path("out").mkdir()
    bucket, local = Place(Bucket(), str(Path("out").absolute()), "s3://"), Place.of
    monkeypatch.setattr(Place, "of", lambda name: bucket if name == "s3://b/out" else local(name))
    classify("in", "--output", "s3://b/out")
    assert is_complete()
