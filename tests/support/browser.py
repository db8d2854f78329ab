"""The system's Chromium, and tabs that note what no page may do."""

import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}


@contextmanager
def chromium_running():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium: apt-get install chromium"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


class Tab:
    def __init__(self, context, url):
        self.page, self.url, self.faults = context.new_page(), url, []
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        context.on("request", self._note_other_hosts)

    def _note_other_hosts(self, request):
        if not request.url.removeprefix("blob:").startswith((f"{self.url}/", "data:")):
            self.faults.append(f"a request to {request.url}")

    def open(self, address=""):
        self.page.goto(f"{self.url}/#/{address}")

    def sign_in(self, key):
        self.field("API key").fill(key)
        self.press("Sign in")

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, name, role="button"):
        dialog = self.page.locator("dialog[open]")
        within = dialog if dialog.count() else self.page.locator("body")
        within.get_by_role(role, name=name, exact=True).first.click()

    def upload(self, name, data):
        self.field("File").set_input_files({"name": name, "mimeType": "text/csv", "buffer": data})

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def was_refused(self, status):
        """The browser itself logs each refusal that a test brings about."""
        expected = [fault for fault in self.faults if str(status) in fault]
        assert expected, self.faults
        self.faults[:] = [fault for fault in self.faults if fault not in expected]

    def is_sound(self, text):
        """Once it shows that, it has no serious fault of access, and fits its window."""
        self.sees(text)
        expect(self.page.locator(".loading")).to_have_count(0)
        found = Axe().run(self.page).response["violations"]
        serious = [v for v in found if v["impact"] in ("serious", "critical")]
        assert not [(v["id"], v["nodes"][0]["html"]) for v in serious]
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@contextmanager
def tab_on(browser, url, **options):
    with browser.new_context(**options) as context:
        yield (tab := Tab(context, url))
        assert tab.faults == []
