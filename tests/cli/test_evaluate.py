import json
import random
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from jev_runtime.cli.evaluate.calibration import TEST_SHARE
from jev_runtime.core.errors import Unavailable
from jev_runtime.core.questions import Content, Question
from jev_runtime.files.labels import match_labels
from jev_runtime.learning.dataset import text_hash
from jev_runtime.settings import watched

LABELLED = ("in.csv", "--label", "q=Label")


def write(rows):
    Path("in.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))


def overconfident_rows(count):
    """Right as often as the stated odds' square root says: a temperature of 2."""
    rng = random.Random(0)
    for number in range(count):
        odds = rng.uniform(1.1, 30)
        label = "cat" if rng.random() < odds / (1 + odds) else "Big Dog"
        yield f"{number} @{odds**2 / (1 + odds**2)}", label


def test_the_figures_are_right_and_text_stays_text(desk):
    write(
        [
            ("cat", " CAT"),
            ("dog @0.85", "big dog"),
            ("<script>cat", "Big-Dog"),
            ("cat", "cat"),
            ("x", "<b>cow"),
            ("x", ""),
        ]
    )
    result = desk.run("evaluate", *LABELLED, "--json", "--report", "out.html")
    outcome = json.loads(result.stdout)["questions"]["q"]
    assert {name: figure["value"] for name, figure in outcome["figures"].items()} == pytest.approx(
        {
            "accuracy": 0.75,
            "macro_f1": (4 / 5 + 2 / 3) / 2,
            "calibration_error": (3 * (0.99 - 2 / 3) + 0.15) / 4,
            "brier_score": (2 * 0.0002 + 0.045 + 2 * 0.99**2) / 4,
            "reads_per_decision": 1.75,
        }
    )
    assert outcome["accuracy_by_verdict"]["confirmed"]["rows"] == 1
    gates = outcome["rereading"]["gates"]
    assert [gates[i]["reads_per_decision"] for i in (0, 5, 10)] == [2.5, 1.75, 1]
    assert (outcome["unmatched_labels"], "cow" in result.stderr) == ({"<b>cow": 1}, True)
    assert "label" not in "".join(desk.backend.states)
    page = Path("out.html").read_text()
    assert ("<script" in page, "<b>cow" in page, "&lt;script&gt;cat" in page) == (
        False,
        False,
        True,
    )


def test_a_cascade_shows_accuracy_against_the_share_escalated(desk):
    pools = [{"name": "a", "engine": "cpu", "escalate_to": "b"}, {"name": "b", "engine": "cpu"}]
    desk.configure(pools=pools)
    read = desk.backend.read
    desk.backend.read = lambda context, asks: read(
        replace(context, state=Content("dog")) if context.pool == "b" else context, asks
    )
    write([("cat", "cat"), ("cat @0.55", "big dog")])
    outcome = json.loads(desk.run("evaluate", *LABELLED, "--json", "--report", "r.html").stdout)[
        "questions"
    ]["q"]
    assert outcome["figures"]["share_escalated"]["value"] == 0.5
    halfway = outcome["escalation"]["points"][5]
    assert halfway == {"share_escalated": 0.5, "accuracy": 1, "accuracy_at_random": 0.5}


@pytest.mark.parametrize(
    ("question", "matches"),
    [
        (Question.noul(""), {"TRUE": 0, " y": 0, "1.0": 0, "No": 1, "0": 1, "maybe": None}),
        (
            Question.choice("", dict.fromkeys(["a b", "A_b", "c"])),
            {"A_b": 1, "a  b": 0, "a-b": None, "C": 2},
        ),
        (Question.score("", ["low", "mid", "high"]), {"0": 0, "2": 2, "Mid": 1}),
        (Question.score("", ["low", "mid", "high"]), {"1": 0, "3": 2}),
        (Question.score("", ["-1", "0", "1"]), {"-1.0": 0, "1": 2, "2": None}),
    ],
)
def test_labels_match_as_people_write_them(question, matches):
    found = match_labels(question, set(matches), "q")
    assert {label: found.get(label) for label in matches} == matches


def test_a_profile_goes_from_calibrate_into_the_service(desk, monkeypatch):
    def ask(sure, question=None, **fields):
        questions = yaml.safe_load(Path("q.yaml").read_text())
        body = {"state": f"cat @{sure}", "questions": {"q": questions["q"] | (question or {})}}
        reply = desk.client.post("/v1/systemone", json=body | fields).json()
        answer = reply["answers"]["q"]
        return (
            answer["probabilities"]["cat"],
            answer["x_certainty"].get("accept"),
            reply["x_warnings"],
        )

    monkeypatch.setattr(watched, "CHECK_EVERY_S", 0)
    write(overconfident_rows(20))
    assert "Automate: nothing yet" in desk.run("calibrate", *LABELLED, "--output", "p.json").stdout
    desk.configure(profiles=["p.json"])
    assert ask(0.999) == (pytest.approx(0.999), False, [])

    write(overconfident_rows(600))
    assert (
        "Automate: nothing. It cannot show"
        in desk.run("calibrate", *LABELLED, "--output", "p.json", "--max-error", "0.02").stdout
    )
    # This model never says `big_dog`, so most of that option's rows must be allowed to be missed.
    desk.run(
        "calibrate", *LABELLED, "--output", "p.json", "--max-error", "0.1", "--max-miss", "0.9"
    )
    assert ask(0.999) == (pytest.approx(0.969, abs=0.02), True, [])
    assert ask(0.52)[1] is False
    for changed, key in [
        ({"samples": 2}, "samples"),
        ({"question": {"instructions": "?"}}, "question"),
    ]:
        probability, accept, [warning] = ask(0.999, **changed)
        assert (probability, accept, warning.endswith(key)) == (pytest.approx(0.999), None, True)


def test_a_profile_protects_a_rare_option_and_counts_a_text_once(desk):
    def accepted(sure):
        body = {"state": f"cat @{sure}", "questions": yaml.safe_load(Path("q.yaml").read_text())}
        return desk.client.post("/v1/systemone", json=body).json()["answers"]["q"]["x_certainty"][
            "accept"
        ]

    rng = random.Random(0)
    common = [(f"{n} @{rng.uniform(0.9, 0.999):.4f}", "cat") for n in range(970)]
    rare = [(f"rare {n} @{rng.uniform(0.91, 0.94):.4f}", "big dog") for n in range(30)]
    write([*common, *rare, *rare])
    printed = desk.run("calibrate", *LABELLED, "--output", "p.json", "--max-error", "0.05").stdout
    assert "1000 distinct rows" in printed
    assert "finds only 0% of 'big_dog'" in printed
    desk.configure(profiles=["p.json"])
    assert (accepted(0.99), accepted(0.92)) == (True, False)


def test_class_numbers_have_a_way_in_that_the_error_names(desk):
    write([("cat", 0), ("dog", 1), ("dog", 0)])
    assert "--labels-from 0" in desk.run("evaluate", *LABELLED, fails=True).output
    printed = desk.run("evaluate", *LABELLED, "--labels-from", "0", "--json", "--quick").stdout
    assert json.loads(printed)["questions"]["q"]["figures"]["accuracy"]["value"] == 2 / 3


@pytest.mark.parametrize("command", [["evaluate"], ["calibrate", "--output", "p.json"]])
def test_no_figure_rests_on_a_sample_without_its_hard_rows(desk, command):
    async def fail(state):
        if "hard" in state:
            raise Unavailable("gone")

    desk.backend.before_read = fail
    write([("cat", "cat"), ("hard", "big dog")])
    result = desk.run(command[0], *LABELLED, *command[1:], fails=True)
    assert (result.stdout, Path("p.json").exists(), "1 rows failed" in result.stderr) == (
        "",
        False,
        True,
    )


def decide(desk, state, **fields):
    body = {"state": state, "questions": yaml.safe_load(Path("q.yaml").read_text()), **fields}
    return desk.client.post("/v1/systemone", json=body).json()["answers"]["q"]


def test_a_temperature_that_makes_held_out_rows_worse_is_not_applied(desk):
    # The rows that fit the temperature are all right by luck. The rest are as the model says.
    texts = [f"{n} @0.9" for n in range(200)]
    fitting, held_out = (
        [t for t in texts if (text_hash(t) < TEST_SHARE) == side][:70] for side in (False, True)
    )
    write((text, "big dog" if text in held_out[:7] else "cat") for text in fitting + held_out)
    said = desk.run("calibrate", *LABELLED, "--output", "p.json", "--max-error", "0.3").stdout
    assert "0.000, which a temperature did not improve" in said
    desk.configure(profiles=["p.json"])
    answer = decide(desk, "cat @0.9")
    assert (answer["probabilities"]["cat"], answer["x_certainty"]["accept"]) == (
        pytest.approx(0.9),
        True,
    )


def test_a_shortened_or_empty_state_is_never_accepted(desk):
    write((f"cat {n}", "cat") for n in range(100))
    desk.run("calibrate", *LABELLED, "--output", "p.json", "--max-error", "0.2")
    desk.configure(profiles=["p.json"])
    write([("cat", ""), ("cat " * 200 + "but really a dog", ""), ("?!", "")])
    desk.run("classify", "in.csv", "--text-column", "text", "--truncate", "--output", "out.jsonl")
    rows = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [(row["q_verdict"], row["q_accept"]) for row in rows] == [
        ("confident", True),
        *[("unconfirmed", False)] * 2,
    ]


@pytest.mark.parametrize(
    ("strong", "budget", "accept"), [("cat", 1.0, True), ("dog", 1.0, False), ("cat", 0.5, False)]
)
def test_calibration_certifies_the_answers_that_escalation_gives(desk, strong, budget, accept):
    first = {"name": "a", "engine": "cpu", "escalate_to": "b", "escalation": {"budget": budget}}
    pools, read = [first, {"name": "b", "engine": "cpu"}], desk.backend.read
    desk.configure(pools=pools)
    desk.backend.read = lambda context, asks: read(
        replace(context, state=Content(strong)) if context.pool == "b" else context, asks
    )
    write((f"cat {n} @{0.55 if n % 2 else 0.99}", "cat") for n in range(200))
    desk.run("calibrate", *LABELLED, "--output", "p.json", "--max-error", "0.2")
    desk.configure(pools=pools, profiles=["p.json"])
    certainties = [decide(desk, f"cat {n} @0.55")["x_certainty"] for n in range(6)]
    assert {certainty["accept"] for certainty in certainties} == {accept}
    assert {certainty.get("model") for certainty in certainties} == (
        {"b"} if budget == 1 else {"b", None}
    )
