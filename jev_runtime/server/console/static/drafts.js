// Keeps typed work in the browser, through reloads and changes of page.

/** An object that is saved on every change to its own fields, and by `save` after deeper ones. */
export function draft(name, first, storage = localStorage) {
  const place = `jev.draft.${name}`;
  let kept = structuredClone(first);
  try {
    kept = { ...kept, ...JSON.parse(storage.getItem(place)) };
  } catch {} // a broken draft is no draft
  function save() {
    try {
      storage.setItem(place, JSON.stringify(kept));
      unsaved.delete(place);
    } catch {
      unsaved.add(place); // too large, so leaving must be agreed to
    }
  }
  const own = { save, drop: () => storage.removeItem(place) };
  return new Proxy(kept, {
    get: (target, key) => (Object.hasOwn(own, key) ? own[key] : target[key]),
    set: (target, key, value) => ((target[key] = value), save(), true),
  });
}

export const unsaved = new Set();

export function forgetAll() {
  for (const storage of [localStorage, sessionStorage]) {
    for (const name of Object.keys(storage)) if (name.startsWith("jev.")) storage.removeItem(name);
  }
}
