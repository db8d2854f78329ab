"""What the console does with models that the real CPU service lacks, or would take long over."""

import asyncio
import io
import os
import random
import re
from collections import Counter

import pandas
import pytest
from playwright.sync_api import expect

from jev_runtime.core.errors import Unavailable
from tests.support import topics
from tests.support.browser import PHONE, Tab, tab_on
from tests.support.loop import DOG, NEVER, correct, listed, send, settled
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


def csv_of(rows, header="text,pet"):
    return "\n".join([header, *rows]).encode()


def downloaded(tab, label="Download the CSV"):
    with tab.page.expect_download() as download:
        tab.press(label, "link")
    return download.value.path()


def test_classify_uses_the_version_of_now_and_gives_a_workbook_back(tab, taught):
    tab.open("classify?task=gone")
    tab.sees("There is no task named gone")
    tab.upload("a.csv", csv_of(["cats1,x", "dogs1,y"]))
    tab.press("Classify")
    tab.sees("Choose what to answer with")
    tab.page.get_by_text("Was it read wrongly?").click()
    tab.field("Header line (0 for none)").fill("2")

    taught.learn()
    frame = pandas.DataFrame({"text": ["my cats1 cats2 here", None, "my dogs1 dogs2 there"]})
    frame.to_excel(data := io.BytesIO(), index=False)
    tab.upload("b.xlsx", data.getvalue())
    tab.sees("2 rows of b.xlsx")
    tab.field("Answer with").select_option("pets")
    tab.press("Classify")
    tab.is_sound("Answered by version 2")
    found = pandas.read_excel(downloaded(tab, "Download the workbook"))
    assert list(found["topic"].fillna("")) == ["cats", "", "dogs"]


def test_a_run_with_a_failing_row_or_a_stop_can_be_downloaded(tab, service):
    read, holding = service.models.read, [True]

    async def failing(context, asks):
        if context.state.text == "broken":
            raise Unavailable("the engine failed")
        while holding and context.state.text == "slow":  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return await read(context, asks)

    service.models.read = failing
    service.define()
    tab.open("classify?task=pets")
    tab.upload("a.csv", csv_of([*["cats1,"] * 4, *["slow,"] * 4, "broken,"]))
    tab.press("Classify")
    tab.sees("Classifying: 5 of 9")
    tab.press("Stop")
    tab.is_sound("Stopped after 5 of 9 rows")
    assert list(pandas.read_csv(downloaded(tab))["topic"].notna()) == [True] * 4 + [False] * 5
    holding.clear()
    tab.press("Go on")
    tab.sees("Try the failed rows again")
    assert list(pandas.read_csv(downloaded(tab))["topic"].notna()) == [True] * 8 + [False]


def test_a_file_that_was_saved_again_is_named(tab, taught):
    (path := taught.folder / "a.csv").write_bytes(csv_of(["cats1,x"]))
    tab.open("classify")
    tab.field("File").set_input_files(path)
    tab.sees("1 row of a.csv")
    path.write_bytes(csv_of(["cats1,x", "dogs1,y"]))
    os.utime(path, (1e9, 1e9))
    tab.press("Classify")
    tab.sees("saved again since you chose it")


def test_try_shows_only_answers_to_what_stands_there_and_in_plain_words(tab, service):
    tab.open()
    tab.sees("Answered in")
    tab.field("Options").fill("Re: refund\nbilling:payments")
    expect(tab.page.locator(".answer")).to_have_count(0)
    tab.page.get_by_text("Describe the options").click()
    tab.field("Re: refund").fill("money: back")
    tab.field("Text").fill("?!")
    with tab.page.expect_request("**/systemone") as sent:
        tab.press("Decide")
    criteria = sent.value.post_data_json["questions"]["team"]["criteria"]
    assert criteria == {"Re: refund": "money: back", "billing:payments": None}
    tab.is_sound("Answered in")
    assert not re.search(r"state|questions:", tab.page.locator(".notice").first.inner_text())

    tab.page.set_viewport_size({"width": 1200, "height": 400})
    tab.field("Text").fill("")
    tab.field("Short name").last.press("Control+Enter")
    expect(tab.page.get_by_text("Type or paste a text first")).to_be_in_viewport()
    verdict = (
        """async () => (await import("/console/words.js")).verdictOf({verdict: "confirmed"})"""
    )
    assert tab.page.evaluate(verdict)[0] != "good"


def test_two_tabs_keep_their_own_questions(tab):
    other = Tab(tab.page.context, tab.url)
    for one in (tab, other):
        one.open()
        one.sees("Answered in")
    tab.field("Question").first.fill("Mine?")
    other.field("Text").fill("Theirs")
    (third := Tab(tab.page.context, tab.url)).open()
    expect(third.field("Question").first).to_have_value("Mine?")
    other.field("Question").first.fill("Theirs?")
    tab.page.reload()
    expect(tab.field("Question").first).to_have_value("Mine?")


def test_drift_shows_beside_the_verdict_and_outlasts_a_change_of_settings(tab, service):
    service.define(max_error=0.2)
    service.learn(topics.labelled(200))
    service.decide("cats1 cats2 cats3")
    service.call("GET", "tasks/pets/decisions")
    tab.open("tasks/pets")
    tab.sees("Too early to tell")
    service.call(
        "POST", "systemone/batch", {"model": "task:pets", "states": [topics.OUTSIDER] * 60}
    )
    service.call("GET", "tasks/pets/decisions")
    service.define(max_error=0.2, record=True)
    tab.page.reload()
    tab.is_sound("With care: the texts have changed")
    expect(tab.page.get_by_text(re.compile("No sign|Too early|Yes, for about"))).to_have_count(0)


def test_a_file_without_labels_leads_to_review_which_forgets_a_deleted_task(tab, service):
    rows = [
        f"https://desk.example/tickets/{n}{'0' * 40},Open,my text {n} is here" for n in range(3)
    ]
    tab.open("new")
    tab.upload("pets.csv", csv_of(rows, "ticket_url,Stage,message"))
    tab.field("Options").fill("cats\ndogs")
    tab.is_sound("With no column of right answers")
    tab.press("Start labelling")
    expect(tab.page.locator("blockquote")).to_contain_text("my text")
    tab.page.locator("h1").click()
    tab.page.keyboard.press("2")
    tab.sees("1 labelled")

    service.call("DELETE", "tasks/pets")
    service.define(record=True)
    tab.page.reload()
    tab.sees("Nothing to review")


def test_the_labels_are_shown_before_anything_is_stored(tab, service):
    tab.open("new")
    tab.upload("pets.csv", csv_of(["a b,EU", "c d,EU", "e f,NA", "g h,Asia"]))
    tab.is_sound("'NA' (1)")
    tab.page.get_by_text("Were the labels read wrongly?").click()
    tab.field("More options").fill("NA")
    tab.field("More options").blur()
    expect(tab.field("The labels of pet").locator("tbody tr")).to_have_text(["NA1", "Asia1", "EU2"])
    assert service.call("GET", "tasks") == {"tasks": []}


@pytest.fixture(params=["wide", "narrow"])
def any_tab(chromium, service, request):
    with tab_on(chromium, service.url, **(PHONE if request.param == "narrow" else {})) as tab:
        yield tab


def labels(service):
    found = service.call("GET", "tasks/pets/examples", params={"limit": 1000})["examples"]
    return Counter(str(example["labels"]["topic"]) for example in found)


def test_options_are_renamed_merged_split_and_removed(any_tab, taught):
    def change(action, field, value, agree):
        settled(taught)
        tab.press(action)
        if field:
            control = tab.field(field)
            control.select_option(value) if agree == "Merge" else control.fill(value)
        tab.is_sound(agree)
        tab.press(agree)
        expect(tab.page.locator("dialog")).to_have_count(0)

    (tab := any_tab).open("tasks/pets")
    tab.press("Options", "link")
    tab.is_sound("The task keeps no texts to group")
    change("Rename dogs", "New name", "<b>hounds</b>", "Rename")
    tab.sees("<b>hounds</b>")
    change("Merge fish", "Merge into", "birds", "Merge")
    change("Remove cats", None, None, "Remove")
    assert labels(taught) == {"[]": 20, "<b>hounds</b>": 20, "birds": 40}
    change("Split birds", "New options, one on each line", "fish\nbirds\n", "Split")
    tab.is_sound("40 examples have labels that nobody has confirmed")

    tab.open("review/pets")
    tab.is_sound("To confirm")
    assert "Suggested" in tab.page.locator(".option").first.inner_text()
    tab.page.keyboard.press("1")
    tab.sees("1 labelled")
    tab.page.keyboard.press("n")
    tab.sees("2 labelled")
    assert labels(taught)["[]"] == 21
    tab.open("tasks/pets/examples?suggested=true")
    tab.is_sound("1 to 25 of 38")


def test_a_topic_becomes_an_option(any_tab, taught):
    taught.define(record=True, audit=0)
    states = [topics.text_about("cows", random.Random(n), 6) for n in range(12)]
    taught.call("POST", "systemone/batch", {"model": "task:pets", "states": states})
    (tab := any_tab).open("tasks/pets/options")
    tab.press("Find topics")
    tab.is_sound("Make it an option")
    tab.press("Make it an option")
    tab.is_sound("Its texts")
    ticked = tab.page.locator(".ticks input").count()
    tab.page.locator(".ticks input").first.uncheck()
    tab.field("Accept the ticked texts now, without reviewing each").check()
    tab.press("Make it")
    tab.sees("nobody has confirmed")
    assert labels(taught)["cows"] == ticked - 1


def test_a_candidate_is_compared_and_promoted(any_tab, taught):
    taught.restart(relearn=NEVER)
    taught.define(record=True)
    rows = topics.labelled(40, seed=2)
    send(taught, rows)
    wrong = [row | {"labels": {"topic": "cats"}} for row in topics.labelled(80)[1::4]]
    taught.call("POST", "tasks/pets/examples", {"examples": wrong})
    (tab := any_tab).open("tasks/pets")
    tab.press("Learn a candidate, to compare first")
    tab.is_sound("Version 3 is a candidate")
    for decision, row in zip(listed(taught)[::-1], rows, strict=True):
        correct(taught, decision["decision_id"], row["labels"]["topic"])
    tab.press("Compare on recent decisions")
    tab.is_sound("It is worse")
    tab.sees("10 of 40 texts get another answer")
    assert taught.decide(DOG)["model"] == "task:pets@2"
    tab.press("Promote")
    tab.press("Promote")
    expect(tab.page.get_by_text("is a candidate")).to_have_count(0)
    assert taught.decide(DOG)["model"] == "task:pets@3"


def test_try_shows_the_words_that_weighed_most(tab, taught):
    tab.open("?task=pets")
    tab.field("Text").fill(DOG)
    tab.press("Decide")
    tab.is_sound("Words that weighed most")
    expect(tab.page.locator(".answer .badge.none").first).to_contain_text("dogs")
    tab.sees("The nearest examples")


def test_a_task_shows_the_share_that_each_stage_answers(tab, service):
    service.define()
    share = service.learn(topics.labelled(600, vague=0.2))["quality"]["topic"]["stages"]["ngrams"]
    tab.open("tasks/pets")
    tab.is_sound("Who answers")
    row = tab.page.get_by_role("row").filter(has_text="(fastest)").inner_text()
    assert float(re.search(r"([\d.]+)%", row)[1]) == pytest.approx(100 * share, abs=0.5)
