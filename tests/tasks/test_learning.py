import base64
import random

import numpy as np
import pytest

from jev_runtime.core.errors import Overloaded
from jev_runtime.learning import fitting
from jev_runtime.learning.dataset import HELD_OUT_SHARE
from jev_runtime.learning.examples import text_hash
from tests.support.pictures import image_file
from tests.support.topics import OUTSIDER, TOPIC, TOPICS, labelled, text_about

DOG = "dogs1 dogs2 dogs3 filler1 filler2 filler3"


def truths(rows):
    return {row["state"]: row["labels"]["topic"] for row in rows}


def answers(service, rows):
    """For each row: whether it was answered rightly, and the certainty."""
    found = (service.answer(row["state"]) for row in rows)
    return [
        (choice == row["labels"]["topic"], c) for row, (choice, c) in zip(rows, found, strict=True)
    ]


def test_before_learning_the_pool_answers_and_afterwards_the_head(service):
    assert service.define()["version"] == 0
    assert service.answer(DOG)[0] == "cats"
    task = service.learn(labelled(80))
    quality = task["quality"]["topic"]
    assert (task["state"], quality["source"], quality["pool_rows"]) == ("ready", "learned", 32)
    assert quality["accuracy"] > 0.9 > 0.5 > quality["pool_accuracy"]

    service.models.rounds.clear()
    choice, certainty = service.answer(DOG)
    assert (choice, certainty["source"], certainty["verdict"]) == ("dogs", "learned", "confident")
    assert ("accept" in certainty, service.models.rounds) == (False, [])
    assert service.decide(DOG) == service.decide(DOG, "task:pets@1")
    assert service.answer(DOG, model="task:pets@0")[0] == "cats"


def test_learning_again_reads_only_what_is_new(taught):
    taught.models.encoded.clear()
    taught.models.rounds.clear()
    assert taught.learn([{"state": DOG, "labels": {"topic": "dogs"}}])["version"] == 2
    assert {text.text for text in taught.models.encoded} == {"probe", DOG}
    assert len(taught.models.rounds) <= 8


@pytest.mark.parametrize("counts", [(1, 1, 1, 1), (20, 20, 20, 0), (200, 3, 3, 3)])
def test_one_example_each_an_option_without_any_and_skewed_options_all_work(service, counts):
    rng = random.Random(1)
    rows = [
        {"state": text_about(topic, rng), "labels": {"topic": topic}}
        for topic, count in zip(TOPICS, counts, strict=True)
        for _ in range(count)
    ]
    service.define()
    quality = service.learn(rows)["quality"]["topic"]
    assert quality["options_without_examples"] == ([] if all(counts) else ["birds"])
    right = np.array([right for right, _ in answers(service, labelled(60, seed=2))])
    assert right.reshape(-1, len(TOPICS)).mean(axis=0).min() > 0.6


def test_a_single_example_is_enough_to_finish(service):
    service.define(max_error=0.05)
    assert service.learn(labelled(1))["quality"]["topic"]["examples_needed"] > 300


def test_a_question_with_one_answer_so_far_stays_with_the_pool(service):
    service.define()
    rows = [row for row in labelled(40) if row["labels"]["topic"] == "dogs"]
    assert service.learn(rows)["quality"]["topic"]["source"] == "pool"


def test_yes_no_and_scores_are_learned_from_labels_in_each_form(service):
    size = {"type": "score", "criteria": ["small", "medium", "large"]}
    service.define(questions={"dog": {"type": "noul"}, "size": size, "unlabelled": TOPIC})
    forms = {"fish": ("no", 0), "birds": (False, "small"), "cats": (False, "1"), "dogs": (True, 2)}
    rows = [
        {"state": {"text": state}, "labels": dict(zip(("dog", "size"), forms[topic], strict=True))}
        for state, topic in truths(labelled(120)).items()
    ]
    assert service.learn(rows)["quality"].keys() == {"dog", "size"}
    dog, size, other = service.decide({"text": DOG})["answers"].values()
    assert (dog["noul"] > 0.8, size["score"] > 1.7, "source" in other["x_certainty"]) == (
        True,
        True,
        False,
    )


def test_a_pool_that_measures_better_keeps_the_question_and_is_certified(service):
    rows, unseen = labelled(400, vague=1), labelled(40, seed=1, vague=1)
    service.models.knows = truths(rows + unseen)
    service.define(max_error=0.1)
    quality = service.learn(rows)["quality"]["topic"]
    assert (quality["source"], quality["accuracy"], quality["guarantee"]["error"]) == ("pool", 1, 0)
    found = answers(service, unseen)
    assert all(right and "source" not in certainty for right, certainty in found)
    assert np.mean([certainty["accept"] for _, certainty in found]) > 0.8

    state = next(row["state"] for row, (_, c) in zip(unseen, found, strict=True) if c["accept"])
    other_way = service.decide(state, samples=2)
    assert other_way["answers"]["topic"]["x_certainty"]["accept"] is False
    assert other_way["x_warnings"][0].endswith("samples")
    certainty = service.answer(OUTSIDER)[1]
    assert (certainty["reason"], certainty["accept"]) == ("unfamiliar", False)


def test_unsure_texts_go_to_a_pool_that_is_better_on_them_and_stay_if_it_is_down(service):
    rows, unseen = labelled(600, vague=0.2), labelled(100, seed=1, vague=0.2)
    vague = {s: topic for s, topic in truths(rows + unseen).items() if s.startswith("filler")}
    service.models.knows = vague
    service.define(max_error=0.1)
    assert service.learn(rows)["quality"]["topic"]["source"] == "both"
    found = answers(service, unseen)
    assert np.mean([right for right, _ in found]) > 0.93
    assert 0.1 < np.mean(["source" not in certainty for _, certainty in found]) < 0.35

    state = next(
        row["state"] for row, (_, c) in zip(unseen, found, strict=True) if "source" not in c
    )
    service.models.error = Overloaded("full")
    certainty = service.answer(state)[1]
    assert (certainty["source"], certainty["reason"], certainty["accept"]) == (
        "learned",
        "unsure",
        False,
    )
    service.call("POST", "systemone", {"state": state, "model": "task:pets", "degrade": False}, 429)


def test_the_guarantee_holds_on_unseen_texts_and_outsiders_are_never_accepted(service):
    service.define(max_error=0.05)
    quality = service.learn(labelled(1500, vague=0.25))["quality"]["topic"]
    assert (quality["source"], quality["guarantee"]["max_error"]) == ("learned", 0.05)
    found = answers(service, labelled(400, seed=1, vague=0.25))
    accepted = [right for right, certainty in found if certainty["accept"]]
    assert len(accepted) > 260
    assert np.mean(accepted) > 0.95 > 0.9 > np.mean([right for right, _ in found])
    assert all(c["accept"] == (c["verdict"] == "confident") for _, c in found)
    for state in (OUTSIDER, "", "?!"):
        certainty = service.answer(state)[1]
        assert (certainty["reason"], certainty["accept"]) == ("unfamiliar", False)

    service.define(max_error=0.01)
    assert service.answer(DOG)[1] | {"accept": False, "source": "learned"} == service.answer(DOG)[1]


def test_held_out_labels_reach_nothing_but_the_test(service):
    rows = labelled(400)
    for row in rows:
        if text_hash(row["state"]) < HELD_OUT_SHARE:
            row["labels"] = {"topic": "fish"}
    service.define(max_error=0.1)
    quality = service.learn(rows)["quality"]["topic"]
    assert (quality["accuracy"] > 0.97, quality["guarantee"]) == (True, None)
    assert service.answer(DOG)[1]["accept"] is False


def test_equal_texts_stay_on_one_side_for_good():
    assert (
        text_hash("Where is my CARD?")
        == text_hash(" where is my card ")
        == pytest.approx(0.91417591)
    )


def test_too_few_rows_for_a_guarantee_are_named_and_that_many_suffice(service):
    service.define(max_error=0.05)
    quality = service.learn(labelled(60))["quality"]["topic"]
    assert (quality["guarantee"], service.answer(DOG)[1]["accept"]) == (None, False)
    assert 60 < quality["examples_needed"] < 600
    assert service.learn(labelled(quality["examples_needed"]))["quality"]["topic"]["guarantee"]


def test_a_wrong_label_is_pointed_out(service):
    service.define()
    quality = service.learn([*labelled(200), {"state": DOG, "labels": {"topic": "fish"}}])[
        "quality"
    ]
    suspect = quality["topic"]["suspect_labels"][0]
    assert (suspect["state"], suspect["label"], suspect["answer"]) == (DOG, "fish", "dogs")
    assert {"label": "fish", "answer": "dogs", "count": 1} in quality["topic"]["confusions"]


def test_a_crash_leaves_the_old_version_serving(taught, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "train", lambda *_: 1 / 0)
        task = taught.learn()
    assert (task["state"], task["version"]) == ("failed", 1)
    assert (task["error"], taught.answer(DOG)[0]) == (
        "learning failed with ZeroDivisionError",
        "dogs",
    )
    assert taught.learn()["state"] == "ready"


def test_a_head_is_not_used_with_another_encoder_or_on_images(taught):
    image = f"data:image/png;base64,{base64.b64encode(image_file()).decode()}"
    assert "source" not in taught.answer(DOG, images=[image])[1]
    taught.models.encoder = 1
    reply = taught.decide(DOG)
    assert "source" not in reply["answers"]["topic"]["x_certainty"]
    assert "another encoder" in reply["x_warnings"][0]
    taught.learn()
    assert taught.answer(DOG)[0] == "dogs"
