import asyncio
import csv
import decimal
import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas
import pyarrow
import pyarrow.parquet
import pytest
from starlette.responses import PlainTextResponse

from jev_runtime.client import connection
from jev_runtime.core.errors import Overloaded, Unavailable
from tests.cli.conftest import QUESTIONS
from tests.support.serving import free_port, wait_until

OPTIONS = ("--text-column", "text", "--output", "out.csv")


def write(*rows, header=("id", "text")):
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def output():
    with open("out.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_rows_keep_their_order_and_a_bad_one_gets_its_own_error(desk):
    async def first_is_slow(state):
        await asyncio.sleep(0.2 if state == "a dog" else 0)

    desk.backend.before_read = first_is_slow
    write(["01", "a dog"], ["02", ""], ["03", "dog" * 300], ["04", "a cat"])
    summary = desk.run("classify", "in.csv", *OPTIONS).stdout
    assert [(row["id"], row["q"], row["q_verdict"], row["q_error"]) for row in output()] == [
        ("01", "big_dog", "confident", ""),
        ("02", "", "error", "row 3: it has no text"),
        ("03", "", "error", "row 4: questions.q: the read needs 900 tokens, and the limit is 500"),
        ("04", "cat", "confident", ""),
    ]
    assert "2 confident (50%)" in summary
    assert not Path("out.csv.progress").exists()

    desk.run("classify", "in.csv", *OPTIONS, "--truncate")
    long = output()[2]
    assert (long["text"], long["q"], long["q_truncated"]) == ("dog" * 300, "big_dog", "true")
    assert (output()[0]["q_truncated"], long["q_verdict"]) == ("", "unconfirmed")


def test_the_state_is_one_column_several_or_the_row(desk):
    write(["1", "\xa0hi\r\n", "x"], header=["id", "text", "more"])
    for columns in (["TEXT"], ["more", "text"], []):
        desk.run(
            "classify", "in.csv", "--output", "out.csv", *(f"--text-column={c}" for c in columns)
        )
    assert list(filter(None, desk.backend.states)) == [
        "hi",
        '{"more": "x", "text": "hi"}',
        '{"id": "1", "text": "hi", "more": "x"}',
    ]


def test_csv_guards_formulas_but_not_numbers(desk):
    formulas, others = ["=1+1", "@a", "-x", " +A1", "\tb", "-1+1"], ["-5", "+1.5e3", "-1,5", "a=b"]
    write(*([cell, "hi"] for cell in formulas + others), header=["=id", "text"])
    desk.run("classify", "in.csv", *OPTIONS)
    assert [row["'=id"] for row in output()] == [f"'{cell}" for cell in formulas] + others


def test_cells_come_out_with_their_types(desk):
    rows = [{"text": "=dog", "n": 2**60, "tags": ["é"], "mixed": 1}, {"text": "cat", "mixed": "a"}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name in ("out.jsonl", "out.parquet"):
        desk.run("classify", "in.jsonl", "--text-column", "text", "--output", name)
    written = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [{k: v for k, v in row.items() if k[0] != "q"} for row in written] == rows
    assert pyarrow.parquet.read_table("out.parquet").to_pylist()[0] == written[0] | {"mixed": "1"}

    table = pyarrow.table({"text": ["dog"], "price": [decimal.Decimal("1.10")]})
    pyarrow.parquet.write_table(table, "in.parquet")
    desk.run("classify", "in.parquet", "--output", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet").select([0, 1]) == table


def test_a_clash_is_refused_and_a_prefix_resolves_it(desk):
    write(["1", "dog"], header=["Q_verdict", "text"])
    assert "--prefix" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output
    desk.run("classify", "in.csv", *OPTIONS, "--prefix", "ai_")
    assert output()[0]["ai_q"] == "big_dog"
    assert "is an input" in desk.run("classify", "in.csv", "--output", "in.csv", fails=True).output


def test_load_and_outages_change_no_answer(desk):
    errors = [Overloaded("full"), Unavailable("gone")] * 3

    async def flaky(state):
        if state and errors:
            raise errors.pop()

    desk.backend.before_read, desk.backend.busy = flaky, True
    write(*([n, "dog @0.85"] for n in range(10)))
    desk.run("classify", "in.csv", *OPTIONS)
    assert (errors, [row["q_verdict"] for row in output()]) == ([], ["confirmed"] * 10)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes_with_the_same_rows(desk, stop):
    async def stuck_at_60(state):
        if state == "cat 60":
            await asyncio.Event().wait()

    write(*([n, f"{'dog' if n % 3 else 'cat'} {n}"] for n in range(100)))
    desk.run("classify", "in.csv", *OPTIONS)
    whole, progress = output(), Path("out.csv.progress")
    Path("out.csv").unlink()

    desk.backend.before_read = stuck_at_60
    command = [
        Path(sys.executable).with_name("jev-serve"),
        *desk.arguments("classify", "in.csv", *OPTIONS),
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: progress.exists() and progress.read_bytes().count(b"\n") > 32, 60)
        assert "another run" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    with progress.open("ab") as file:
        file.write(b'{"answers": {"q')

    desk.backend.before_read = None
    other = desk.run("classify", "in.csv", *OPTIONS, "--set", "samples=2", fails=True)
    assert "--restart" in other.output
    desk.backend.states.clear()
    desk.run("classify", "in.csv", *OPTIONS)
    assert output() == whole
    assert "dog 31" not in desk.backend.states


def test_a_restart_is_waited_out(desk):
    app, calls = desk.client.app, itertools.count()

    async def restarting(scope, receive, send):
        proxy = PlainTextResponse("no application yet", 404)
        await (proxy if next(calls) in (1, 2) else app)(scope, receive, send)

    desk.client.app = restarting
    write(["1", "dog"])
    desk.run("classify", "in.csv", *OPTIONS)
    assert output()[0]["q"] == "big_dog"


def test_a_service_that_is_absent_or_locked_is_named(desk, monkeypatch):
    write(["1", "dog"])
    monkeypatch.setenv("JEV_API_KEYS", "k")
    desk.configure()
    assert "JEV_API_KEY" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output
    desk.run("classify", "in.csv", *OPTIONS, "--api-key", "k")
    desk.url = f"http://127.0.0.1:{free_port()}"
    assert "Is it running?" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output


def test_what_was_read_is_printed(desk):
    write(["1", "dog"], ["2", "cat"])
    said = desk.run("classify", "in.csv", *OPTIONS).stderr
    assert "Read 2 rows of in.csv (commas; header: line 1). Columns: 'id', 'text'." in said
    desk.run(
        "classify", "in.csv", "--no-header", "--text-column", "column_2", "--output", "out.csv"
    )
    assert [row["column_2"] for row in output()] == ["text", "dog", "cat"]


@pytest.mark.parametrize("rows", [3, 2000])
def test_an_input_that_changes_during_the_run_stops_it_and_spoils_no_reply(desk, rows):
    write(*([n, f"{'dog' if n % 2 else 'cat'} {n}"] for n in range(rows)))
    whole = Path("in.csv").read_bytes()

    async def edit(state):
        if state == "dog 1":
            await asyncio.to_thread(
                Path("in.csv").write_bytes, whole.replace(b"0,cat 0\r\n", b"", 1)
            )

    desk.backend.before_read = edit
    assert "in.csv changed" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output
    assert not Path("out.csv").exists()
    desk.backend.before_read = None
    Path("in.csv").write_bytes(whole)
    desk.run("classify", "in.csv", *OPTIONS)
    assert [row["q"] for row in output()] == [("cat", "big_dog")[n % 2] for n in range(rows)]


@pytest.mark.parametrize("error", [Unavailable("gone"), TimeoutError()])
def test_a_rerun_redoes_only_the_rows_that_are_worth_retrying(desk, error):
    asked, failing = [], {"hard dog"}

    async def note(state):
        asked.append(state)
        if state in failing:
            raise error

    desk.backend.before_read = note
    write(["1", "cat"], ["2", "hard dog"], ["3", "dog" * 300], ["4", "dog"])
    for _ in range(2):
        assert "1 rows failed" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output
    assert [row["q"] for row in output()] == ["cat", "", "", "big_dog"]
    asked.clear()
    failing.clear()
    desk.run("classify", "in.csv", *OPTIONS)
    assert ([row["q"] for row in output()], asked) == (
        ["cat", "big_dog", "", "big_dog"],
        ["", "hard dog"],
    )
    assert not Path("out.csv.progress").exists()


def test_a_coordinator_that_is_down_is_waited_for(desk):
    tries = itertools.count()

    async def recover(state):
        desk.backend.coordinator_up = next(tries) > 3 * connection.ATTEMPTS

    desk.backend.before_read = recover
    write(["1", "dog @0.85"])
    desk.run("classify", "in.csv", *OPTIONS)
    assert output()[0]["q_verdict"] == "confirmed"


def test_a_first_release_run_keeps_its_rows_and_its_errors_are_tried_again(desk):
    async def stop_at_the_last(state):
        if state.startswith("last"):
            raise Unavailable("gone")

    write(["1", "cat"], ["2", "last dog @0.85"])
    desk.backend.before_read = stop_at_the_last
    desk.run("classify", "in.csv", *OPTIONS, fails=True)
    progress = Path("out.csv.progress")
    header, _, failed = map(json.loads, progress.read_text().splitlines())
    first = desk.client.post("/v1/systemone", json={"state": "cat", "questions": QUESTIONS}).json()
    header["model or read settings"]["method"] = header["version"] = 1
    del header["model or read settings"]["ask_if"], failed["passing"]
    progress.write_text("".join(json.dumps(line) + "\n" for line in (header, first, failed)))

    desk.run("classify", "in.csv", *OPTIONS, fails=True)
    assert json.loads(progress.read_text().splitlines()[0]) == header | {"version": 3}
    desk.backend.before_read = None
    desk.backend.states.clear()
    assert "an earlier `method`" in desk.run("classify", "in.csv", *OPTIONS).stderr
    assert [(row["q"], row["q_verdict"]) for row in output()] == [
        ("cat", "confident"),
        ("big_dog", "confirmed"),
    ]
    assert set(desk.backend.states) == {"", "last dog @0.85"}


def test_the_progress_file_keeps_what_the_output_needs_and_little_else(desk):
    async def stop_at_the_last(state):
        if state == "last":
            raise Unavailable("gone")

    write(["1", "dog"], ["2", "dog @0.99999"], ["3", "last"])
    desk.backend.before_read = stop_at_the_last
    desk.run("classify", "in.csv", *OPTIONS, fails=True)
    assert Path("out.csv.progress").read_text().splitlines()[1:3] == [
        '{"c":[["big_dog",0.99,"confident",[0,100,1,9900],"pool"]]}',
        '{"c":[["big_dog",1.0,"confident",[1,10000],"pool"]]}',
    ]
    assert output()[1]["q_probabilities"] == '{"cat": 0.0, "big_dog": 1.0}'


def test_a_run_without_any_answer_fails(desk):
    write(["1", ""], ["2", "dog" * 300])
    assert "no row got an answer" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output
    write()
    assert "has no rows" in desk.run("classify", "in.csv", *OPTIONS, fails=True).output


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_is_named_with_its_file(desk, name):
    write(["1", "dog"])
    Path(f".{name}.draft").symlink_to("/dev/full")
    said = desk.run("classify", "in.csv", "--output", name, fails=True).output.splitlines()[-1]
    assert said.startswith(f"Error: {name}: ")
    assert "No space left" in said


def test_overflow_select_reads_a_long_row_by_its_passages(desk):
    text = "Nothing to see here. " * 100 + "A big dog came in. " + "Nothing more. " * 100
    (desk.folder / "in.jsonl").write_text(json.dumps({"text": text}))
    desk.run("classify", "in.jsonl", "--overflow", "select", "--output", "out.jsonl")
    row = json.loads((desk.folder / "out.jsonl").read_text())
    assert row["q"] == "big_dog"
    assert any("big dog" in text[start:end] for start, end in json.loads(row["q_passages"]))


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_blank_rows_come_back_so_that_the_output_lines_up(desk, name):
    write(["01", "=a dog"], ["", ""], [], ["04", "a cat\x0b"], ["", ""])
    desk.run("classify", "in.csv", "--text-column", "text", "--output", name)
    read = {"csv": pandas.read_csv, "xlsx": pandas.read_excel}.get(name[4:])
    found = (read(name, dtype=str) if read else pandas.read_parquet(name))[
        ["id", "text", "q"]
    ].fillna("")
    assert (list(found["id"]), list(found["q"])) == (
        ["01", "", "", "04"],
        ["big_dog", "", "", "cat"],
    )
    assert found["text"][0].endswith("=a dog")
