// Signs in, and shows the page that the address names.

import { base, call, key, needsKey } from "./api.js";
import { classifyPage } from "./classify.js";
import { ask, button, empty, field, fill, h, link, load, problem } from "./dom.js";
import { forget, unsaved } from "./drafts.js";
import { examplesPage } from "./examples.js";
import { optionsPage } from "./options.js";
import { reviewListPage, reviewPage } from "./review.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { teachPage, textsPage } from "./teach.js";
import { tryPage } from "./try.js";

const ROLES = ["decide", "review", "manage"];
// Each page's address, its entry in the menu, and the least role that may see it.
const PAGES = [
  [/^$/, "Try", "decide", tryPage],
  [/^tasks$/, "Tasks", "decide", tasksPage],
  [/^new$/, "Tasks", "manage", teachPage],
  [/^tasks\/([\w.-]+)$/, "Tasks", "decide", taskPage],
  [/^tasks\/([\w.-]+)\/examples$/, "Tasks", "review", examplesPage],
  [/^tasks\/([\w.-]+)\/options$/, "Tasks", "review", optionsPage],
  [/^tasks\/([\w.-]+)\/teach$/, "Tasks", "manage", teachPage],
  [/^review$/, "Review", "review", reviewListPage],
  [/^review\/([\w.-]+)$/, "Review", "review", reviewPage],
  [/^review\/([\w.-]+)\/texts$/, "Review", "manage", textsPage],
  [/^classify$/, "Classify a file", "decide", classifyPage],
];
const MENU = { Try: "", Tasks: "tasks", Review: "review", "Classify a file": "classify" };

const [main, nav, account] = ["main", "nav", ".account"].map((name) => document.querySelector(name));
let me, current;

const may = (role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);
const exists = (section) => me.tasks || !["Tasks", "Review"].includes(section);
const wouldLose = () => current?.wouldLose() || (unsaved.size > 0 && "Your text is too long to keep.");

async function show() {
  current?.stop.abort();
  unsaved.clear();
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [pattern, section, role, render] = PAGES.find(([pattern]) => pattern.test(path)) ?? [];
  const stop = new AbortController();
  const page = (current = {
    me,
    may,
    stop,
    signal: stop.signal,
    address: location.hash,
    name: pattern?.exec(path)[1],
    query: new URLSearchParams(query),
    wouldLose: () => false,
    get: (path) => call("GET", path, undefined, stop.signal),
    tasks: async () => (me.tasks ? (await page.get("tasks")).tasks : []),
    reload: show,
    mayDiscard: async () => !wouldLose() || ask("Discard it?", h("p", wouldLose()), "Discard", undefined, "danger"),
    /** Keeps choices in the address, so that it can be reloaded or passed on. */
    remember(values) {
      const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
      history.replaceState(null, "", (page.address = `#/${path}${query.size ? "?" : ""}${query}`));
    },
  });
  const entries = Object.entries(MENU).filter(([name]) => exists(name) && (name !== "Review" || may("review")));
  fill(nav, entries.map(([name, to]) => h("a", { href: `#/${to}`, "aria-current": name === section && "page" }, name)));
  document.title = [page.name, section, "jev-serve"].filter(Boolean).join(" · ");

  const refused = (title, text) => [h("h1", section ?? "Not found"), empty(title, text, link("Go to Try", "#/"))];
  await load(main, () => {
    if (!render) return refused("There is no such page", "The link may be old, or mistyped.");
    if (!exists(section)) return refused("This service has no tasks", "Its config needs an encoder and a store.");
    if (!may(role)) return refused("Your key cannot open this page", `It takes the role “${role}”.`);
    return render(page);
  });
  if (current === page) (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
}

async function navigate() {
  if (!me) return;
  const loss = wouldLose();
  if (loss) {
    const wanted = location.hash;
    history.replaceState(null, "", current.address || "#/");
    if (!(await ask("Leave this page?", h("p", loss), "Leave", undefined, "danger"))) return;
    history.pushState(null, "", wanted);
  }
  scrollTo(0, 0);
  await show();
}

function askForKey(refused) {
  current?.stop.abort();
  me = current = main.turn = undefined;
  forget("jev.draft.review."); // the next key may be another team's
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
  function onsubmit(event) {
    event.preventDefault();
    key.set(input.value.trim());
    start();
  }
  fill(nav);
  fill(account);
  fill(
    main,
    h(
      "form.card.narrow",
      { onsubmit },
      h("h1", "Sign in"),
      field("API key", input, "Whoever runs this service can give you one. It is kept until you close this tab."),
      refused && problem(new Error("The service does not know that key.")),
      h("button.primary", "Sign in"),
    ),
  );
  input.focus();
}

async function signOut() {
  const text = h("p", "Drafts that this browser has kept will be forgotten.");
  if (await ask("Sign out?", text, "Sign out", forget)) askForKey(false);
}

async function start() {
  if (needsKey && !key.get()) return askForKey(false);
  try {
    me = await call("GET", "me");
  } catch (error) {
    if (error.status !== 401) fill(main, problem(error, start));
    return;
  }
  fill(account, h("a", { href: `${base}/docs` }, "API"), needsKey && button("Sign out", signOut, "quiet"));
  await show();
}

addEventListener("hashchange", navigate);
addEventListener("key-refused", () => askForKey(Boolean(key.get())));
addEventListener("beforeunload", (event) => wouldLose() && event.preventDefault());
// A file that is dropped beside its target would otherwise replace the page.
for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
start();
