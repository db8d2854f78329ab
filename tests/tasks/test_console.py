"""What the console does with models that the real CPU service lacks, or would take long over."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import topics
from tests.support.browser import tab_on
from tests.support.pictures import image_file

pytestmark = pytest.mark.system


@pytest.fixture
def tab(chromium, service):
    with tab_on(chromium, service.url) as tab:
        yield tab


def test_an_image_goes_with_the_text(tab, service):
    tab.open()
    tab.sees("Answered in")
    file = {"name": "a.png", "mimeType": "image/png", "buffer": (data := image_file())}
    tab.field("Images").set_input_files(file)
    tab.is_sound("Remove image")
    with tab.page.expect_response("**/systemone"):
        tab.press("Decide")
    assert [image.data for image in service.models.rounds[-1][0].images] == [data]


def test_an_audit_hides_the_answer_and_many_options_are_searched(tab, service):
    many = {"type": "choice", "criteria": {f"kind_{n}": None for n in range(77)}}
    tags = {"type": "set", "criteria": dict.fromkeys(topics.TOPICS)}
    service.define(questions={"kind": many, "tags": tags}, record=True, audit=1)
    tab.open("review/pets/texts")
    tab.upload("texts.csv", b"text\nsome cats and fish\n")
    tab.press("Add the texts")
    tab.is_sound("Random check")
    assert ("%" in tab.page.locator(".review").inner_text(), service.models.rounds) == (False, [])

    tab.page.keyboard.type("/kind 42\n")
    tab.sees("Question 2 of 2")
    tab.page.keyboard.type("1323")
    expect(tab.page.locator("[aria-pressed=true] bdi")).to_have_text(["cats", "dogs"])
    tab.page.keyboard.press("Enter")
    tab.sees("Nothing to review")
    [example] = service.call("GET", "tasks/pets/examples")["examples"]
    assert example["labels"] == {"kind": "kind_42", "tags": ["cats", "dogs"]}


def test_a_task_gains_examples_and_a_guarantee_and_shows_its_traffic(tab, taught):
    rows = "".join(f"{r['state']},{r['labels']['topic']}\n" for r in topics.labelled(400, seed=4))
    tab.open("tasks/pets")
    tab.is_sound("No guarantee was asked for")
    tab.press("Add examples", "link")
    tab.upload("more.csv", f"text,pet\n{rows}cats1,horse\n".encode())
    tab.press("Learn")
    tab.is_sound("'horse' (1)")
    tab.press("Go on")
    tab.sees("480")
    taught.decide(topics.OUTSIDER)
    taught.call("GET", "tasks/pets/decisions")  # writes what it has seen
    tab.press("Settings")
    tab.field("Mistakes you can accept").select_option("0.1")
    tab.press("Save")
    tab.is_sound("Yes, for about")
    tab.sees("Decisions an hour")


def test_an_options_targets_are_set_and_its_figures_shown(tab, taught):
    tab.open("tasks/pets")
    tab.is_sound("Each answer")
    tab.press("Settings")
    tab.page.get_by_text("Targets for “topic”").click()
    tab.field("Answer").select_option("fish")
    tab.field("Wrong when it says this, in %").fill("2")
    tab.field("Its texts missed, in %").fill("5")
    tab.is_sound("All are certified together")
    tab.press("Save")
    tab.is_sound("Showing max_miss 0.05 for 'fish' takes about")
    limits = {"max_error": 0.02, "max_miss": 0.05}
    assert taught.call("GET", "tasks/pets")["targets"] == {"topic": {"options": {"fish": limits}}}


def test_a_loss_of_automation_offers_the_earlier_version(tab, service):
    service.define(max_error=0.2)
    service.learn(topics.labelled(200))
    service.learn([row | {"labels": {"topic": "cats"}} for row in topics.labelled(400, seed=1)])
    tab.open("tasks/pets")
    tab.is_sound("Needs a look")
    tab.press("Go back to version 1")
    tab.press("Use it")
    tab.is_sound("Yes, for about")


def test_tuning_says_how_long_it_takes_and_can_be_stopped(tab, service):
    def tune():
        tab.page.get_by_role("button", name=re.compile(r"Tune \(about \d+ minutes?\)")).click()
        tab.press("Tune it")
        tab.is_sound("Tuning: 50 of 100")

    service.define()
    service.learn(topics.ordered(400))
    service.models.held = True
    tab.open("tasks/pets")
    tab.is_sound("Tuning may help")
    tune()
    tab.press("Stop")
    tune()
    service.models.held = False
    tab.is_sound("The tuned model is in use")
