"""Every page of the console, in Chromium, against the real service."""

import csv
import io
import json
import shlex
from itertools import product

import pytest
from playwright.sync_api import expect

from jev_runtime import Client
from tests.support.browser import PHONE, tab_on

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=alert(1)>"
THINGS = {  # names that tell the pool nothing, so that the learner soon stops comparing with it
    "blue": ["my invoice", "the refund", "my payment", "the charge on my card"],
    "green": ["my parcel", "the delivery", "the courier", "my package"],
    MARKUP: ["my password", "the login page", "my username", "the sign-in code"],
}
FORMS = ["{} is wrong", "Where is {}?", "I have a problem with {}", "Please check {}", "Help: {}"]
ROWS = [
    (form.format(thing) + ending, label)
    for label, things in THINGS.items()
    for thing, form, ending in product(things, FORMS, ("", " today", " again, thanks"))
]


def spreadsheet(header, rows, encoding="utf-8", **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows])
    return text.getvalue().encode(encoding)


@pytest.fixture
def tab(chromium, service):
    with tab_on(chromium, service.url) as tab:
        yield tab


@pytest.fixture(scope="module")
def team(keyed_service):
    """Its one task has been taught, and has texts to review."""
    with Client(keyed_service.url, "boss") as client:
        question = {"type": "choice", "criteria": dict.fromkeys(THINGS)}
        client.define("help", {"topic": question}, record=True, audit=0)
        texts, labels = zip(*ROWS[::3], strict=True)
        client.add_examples("help", texts, {"topic": labels})
        client.learn("help", progress=False)
        client.decide_many(["أين طردي؟", "I cannot log in", "Refund me"], task="help")
        yield client


def test_try_opens_with_answers_and_keeps_what_was_typed(tab, service):
    tab.open()
    tab.is_sound("Answered in")
    expect(tab.page.locator(".headline bdi")).to_have_text(["billing", "upset"])

    tab.field("Text").fill(text := f"It's down! {MARKUP} The app crashes.")
    tab.press("Add a question")
    tab.press("Decide")
    tab.sees("needs its question")
    tab.field("Question").last.fill(MARKUP)
    tab.page.get_by_label("Always read four times").check()
    tab.page.reload()
    tab.is_sound("No answers yet")
    tab.field("Text").press("Control+Enter")
    tab.is_sound("Read 4")
    expect(tab.page.locator(".answer h2").last).to_have_text(MARKUP)

    tab.press("Copy as curl")
    body = json.loads(shlex.split(tab.page.locator("pre").inner_text())[-1])
    assert (body["state"], service.http.post("/v1/systemone", json=body).status_code) == (text, 200)
    tab.is_sound("Close")
    tab.press("Close")
    tab.press("Copy as Python")
    exec(tab.page.locator("pre").inner_text(), names := {})
    assert list(names["reply"]["answers"]) == ["team", "mood", "question_3"]
    tab.press("Close")

    tab.press("Save as a task")
    tab.field("Task name").fill("saved")
    tab.press("Save")
    tab.is_sound("Not taught yet")
    tab.press("Examples", "link")
    tab.is_sound("No examples yet")
    tab.open("review/saved")
    tab.is_sound("Review is off")
    tab.press("Keep its texts for review")
    tab.is_sound("Nothing to review")
    tab.press("Overview", "link")
    tab.press("Delete the task")
    tab.press("Delete")
    tab.page.wait_for_url("**/#/tasks")
    assert service.http.get("/v1/tasks/saved").status_code == 404


def test_a_long_text_shows_the_passages_that_were_read(tab):
    tab.open()
    tab.field("Text").fill("😀 The weather was mild. " * 500 + "I demand a refund for my invoice.")
    tab.press("Remove question 2")
    tab.press("Remove")
    tab.press("Decide")
    tab.is_sound("The passages read")
    expect(tab.page.locator("blockquote").last).to_contain_text("a refund for my invoice.")


def test_a_spreadsheet_becomes_a_certified_task_and_a_file_gets_its_answers(tab, service):
    tab.open("new")
    tab.upload("notes.csv", b"\x1f\x8b packed")
    tab.is_sound("compressed; unpack it first")
    tab.was_refused(422)
    rows = [(n, *row) for n, row in enumerate(ROWS)]
    tab.upload(
        "web form.csv", spreadsheet(["id", "message", "team"], rows, "utf-16", delimiter=";")
    )
    tab.is_sound("180 rows of web form.csv (semicolons")
    tab.field("Mistakes you can accept").select_option("0.2")
    tab.press("Learn")
    tab.is_sound("Yes, for about")
    task = service.http.get("/v1/tasks/web-form").json()
    assert (task["examples"], set(task["questions"]["team"]["criteria"])) == (180, set(THINGS))

    tab.open("?task=web-form")
    tab.field("Text").fill("Where is my parcel?")
    tab.press("Decide")
    tab.is_sound("The nearest examples")
    expect(tab.page.locator("tbody tr").first).to_contain_text("Where is my parcel?green100%")

    tab.open("classify?task=web-form")
    rows = [("=1+1", "My parcel is late"), ("-5", ""), ('a;"b"', "I forgot my password")]
    tab.upload("new.csv", spreadsheet(["team", "text"], rows))
    tab.press("Classify")
    tab.is_sound("1 row got no answer")
    tab.press("Tasks", "link")
    tab.sees("have not been downloaded")
    tab.press("Cancel")
    with tab.page.expect_download() as download:
        tab.press("Download the CSV", "link")
    found = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(r["team"], r["predicted_team"], r["predicted_team_error"]) for r in found] == [
        ("'=1+1", "green", ""),
        ("-5", "", "it has no text"),
        ('a;"b"', MARKUP, ""),
    ]

    tab.open("tasks/web-form/examples")
    tab.field("Search").fill("help: MY INVOICE t")
    tab.sees("1 to 1 of 1")
    tab.page.reload()
    tab.press("Correct")
    tab.field("team").select_option("green")
    tab.is_sound("Correct the label")
    tab.press("Save")
    tab.is_sound("Changes count once")
    [example] = service.http.get("/v1/tasks/web-form/examples?search=Help: my invoice t").json()[
        "examples"
    ]
    assert example["labels"] == {"team": "green"}
    tab.press("Delete")
    tab.press("Delete")
    tab.is_sound("Nothing matches")

    tab.press("Overview", "link")
    tab.press("Use version 0")
    tab.press("Use it")
    tab.sees("Not taught yet")
    assert service.http.delete("/v1/tasks/web-form").is_success


def test_review_goes_by_keyboard_and_can_be_undone(chromium, keyed_service, team):
    def labels():
        found = keyed_service.http.get(
            "/v1/tasks/help/decisions", headers={"Authorization": "Bearer eyes"}
        )
        return {d["state"]: d["labels"] for d in found.json()["decisions"] if d["labels"]}

    with tab_on(chromium, keyed_service.url, **PHONE) as tab:
        tab.open("review/help")
        tab.is_sound("Sign in")
        tab.sign_in("wrong")
        tab.sees("does not know that key")
        tab.was_refused(401)
        tab.sign_in("eyes")
        tab.is_sound("Doubtful")
        shown, keys = tab.page.locator("blockquote"), tab.page.keyboard
        first, second = shown.inner_text(), tab.page.locator(".option bdi").nth(1).inner_text()
        keys.press("2")
        tab.sees("1 labelled")
        assert labels() == {first: {"topic": second}}

        tab.page.reload()
        tab.sees("1 labelled")
        keys.press("u")
        expect(shown).to_have_text(first)
        assert labels() == {}
        for _ in range(3):
            before = shown.inner_text()
            if not before.isascii():
                expect(shown).to_have_css("direction", "rtl")
            keys.press("s")
            expect(tab.page.get_by_text(before)).to_have_count(0)
            expect(tab.page.locator(".loading")).to_have_count(0)
        tab.is_sound("Nothing to review")


@pytest.mark.parametrize(
    ("key", "menu", "shut"),
    [
        ("app", ["Try", "Tasks", "Classify a file"], {"new", "review", "tasks/help/examples"}),
        ("eyes", ["Try", "Tasks", "Review", "Classify a file"], {"new"}),
        ("boss", ["Try", "Tasks", "Review", "Classify a file"], set()),
    ],
)
def test_on_a_phone_each_role_sees_just_its_pages(chromium, keyed_service, team, key, menu, shut):
    pages = {
        "tasks": "A task is a set of questions",
        "tasks/help": "Can I automate",
        "tasks/help/examples": "1 to 25 of 60",
        "review": "Label the texts",
        "new": "It needs a column of texts",
        "classify": "You get the same file back",
        "nowhere": "There is no such page",
    }
    with tab_on(chromium, keyed_service.url, **PHONE) as tab:
        tab.open("?task=help")
        tab.sign_in(key)
        tab.press("Decide")
        tab.is_sound("Answered in")
        expect(tab.page.locator("header nav a")).to_have_text(menu)
        expect(tab.page.get_by_text("The nearest examples")).to_have_count(int(key != "app"))
        for address, text in pages.items():
            tab.open(address)
            (tab.is_sound if key == "boss" else tab.sees)(
                "cannot open" if address in shut else text
            )
            if key != "boss":
                expect(tab.page.get_by_text("Delete")).to_have_count(0)
        tab.press("Sign out")
        tab.press("Sign out")
        tab.sees("Sign in")
        assert tab.page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_a_page_that_cannot_load_says_so_and_tries_again(tab):
    tab.open("classify")
    tab.sees("You get the same file back")
    tab.page.context.set_offline(True)
    tab.open("tasks")
    tab.is_sound("cannot be reached")
    tab.was_refused("DISCONNECTED")
    tab.page.context.set_offline(False)
    tab.press("Try again")
    tab.is_sound("A task is a set of questions")


def test_the_apis_docs_need_no_other_host(tab):
    tab.page.goto(f"{tab.url}/docs")
    tab.page.get_by_text("System One Batch").click()
    tab.sees("Try it out")
