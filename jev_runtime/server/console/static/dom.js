// Builds elements. Strings only ever become text nodes, so users' text stays text.

const SVG = new Set(["svg", "g", "line", "path", "rect", "circle", "text", "title"]);
let fields = 0;

/** `tag` may have classes, as in "p.note". Attributes that begin with "on" are listeners. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  fill(element, children);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "value") element.value = value;
    else if (value === true) element.setAttribute(key, "");
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** A user's text, which may run from right to left. */
export const said = (state, tag = "bdi") =>
  h(tag, { dir: "auto" }, typeof state === "string" ? state : JSON.stringify(state, null, 1));

export function field(label, control, hint) {
  control.id ||= `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.field",
    h("label", { for: control.id }, label),
    control,
    hint && h("p.hint", { id: `${control.id}-hint` }, hint),
  );
}

export const checkbox = (label, checked, change) =>
  h("label.check", h("input", { type: "checkbox", checked, onchange: (e) => change(e.target.checked) }), label);

/** `options` are pairs of a value and its label. */
export const select = (options, value, change) =>
  h(
    "select",
    { value, onchange: (event) => change(event.target.value) },
    options.map(([key, label]) => h("option", { value: key }, label)),
  );

/** It cannot be pressed twice while its action runs, and shows what goes wrong. */
export function button(label, action, kind = "plain", attributes = {}) {
  async function onclick() {
    if (element.ariaDisabled === "true") return;
    element.ariaDisabled = "true";
    try {
      await action();
    } catch (error) {
      if (error.name !== "AbortError") toast(error.message, true);
    } finally {
      element.ariaDisabled = null;
    }
  }
  const element = h(`button.${kind}`, { type: "button", onclick, ...attributes }, label);
  return element;
}

export const link = (label, href, kind = "plain") => h(`a.button.${kind}`, { href }, label);
export const loading = (what = "Loading…") => h("p.loading", { role: "status" }, what);
export const empty = (title, text, ...actions) =>
  h("div.empty", h("h2", title), h("p", text), h("div.actions", actions));
export const card = (title, ...children) => h("section.card", title && h("h2", title), children);
export const notices = (texts) => texts.map((text) => said(text, "p.notice"));

export function problem(error, retry) {
  const element = h("div.problem", { role: "alert" }, said(error.message, "p"), retry && button("Try again", retry));
  requestAnimationFrame(() => element.scrollIntoView({ block: "nearest" }));
  return element;
}

/** Scrolls to it, unless its start is well in view. */
export function reveal(element) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) element.scrollIntoView();
}

export function table(label, head, rows) {
  const cells = (tag, row, attributes) => row.map((cell) => h(tag, { ...attributes }, cell));
  return h(
    "div.scroll",
    { tabindex: 0, role: "region", "aria-label": label },
    h(
      "table",
      h("thead", h("tr", cells("th", head, { scope: "col" }))),
      h("tbody", rows.map((row) => h("tr", cells("td", row)))),
    ),
  );
}

export function progress(label, done, total) {
  const bar = h("progress", total ? { max: total, value: done } : {});
  return h("label.progress", h("span", label), bar);
}

/** Fills `place` with what `make` gives, with a state for the wait and one for an error. */
export async function load(place, make, waiting) {
  const turn = (place.turn = Symbol());
  const show = (content) => place.turn === turn && fill(place, content);
  show(loading(waiting));
  try {
    show(await make());
  } catch (error) {
    if (error.name !== "AbortError") show(problem(error, () => load(place, make, waiting)));
  }
}

export function toast(text, isError = false) {
  const place = document.querySelector(".toast");
  const message = said(text, isError ? "p.bad" : "p");
  fill(place, message);
  setTimeout(() => message.remove(), isError ? 12000 : 4000);
}

/** Resolves to whether it was agreed to. If `act` throws, it stays open and says why. */
export function ask(title, content, agree, act = () => {}, kind = "primary") {
  const trouble = h("div");
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await act();
      dialog.close("yes");
    } catch (error) {
      fill(trouble, problem(error));
    }
  }
  const cancel = button(agree ? "Cancel" : "Close", () => dialog.close());
  const actions = h("div.actions", cancel, agree && h(`button.${kind}`, agree));
  const dialog = h("dialog", { "aria-label": title }, h("form", { onsubmit }, h("h2", title), content, trouble, actions));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}
