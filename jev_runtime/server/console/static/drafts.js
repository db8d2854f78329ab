// Keeps typed work in the browser, through reloads and changes of page.

/**
 * An object that is saved on every change to its own fields, and by `save(field)` after a deeper one.
 * Each tab keeps its own. Unless it is `forThisTab`, a new tab begins with each field's latest change.
 */
export function draft(name, first, forThisTab = false) {
  const place = `jev.draft.${name}`;
  function stored(storage) {
    try {
      return JSON.parse(storage.getItem(place));
    } catch {} // a broken draft is no draft
  }
  const kept = { ...structuredClone(first), ...(stored(sessionStorage) ?? stored(localStorage)) };
  function save(field) {
    try {
      sessionStorage.setItem(place, JSON.stringify(kept));
      if (!forThisTab) localStorage.setItem(place, JSON.stringify({ ...stored(localStorage), [field]: kept[field] }));
      unsaved.delete(place);
    } catch {
      unsaved.add(place); // too large, so leaving must be agreed to
    }
  }
  const own = { save, drop: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(place)) };
  return new Proxy(kept, {
    get: (target, key) => (Object.hasOwn(own, key) ? own[key] : target[key]),
    set: (target, key, value) => ((target[key] = value), save(key), true),
  });
}

export const unsaved = new Set();

export function forget(start = "jev.") {
  for (const storage of [localStorage, sessionStorage]) {
    for (const name of Object.keys(storage)) if (name.startsWith(start)) storage.removeItem(name);
  }
}
