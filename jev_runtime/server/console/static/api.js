// Calls the public API, with the visitor's key if there is one.

const { root, keys } = document.documentElement.dataset;
const RETRIES = 8; // of a request that the service is too busy for

export const base = location.origin + root;
export const needsKey = keys === "true";
export const taskPath = (name, rest = "") => `tasks/${encodeURIComponent(name)}${rest}`;

/** It lasts as long as the tab. */
export const key = {
  get: () => sessionStorage.getItem("jev.key"),
  set: (value) => sessionStorage.setItem("jev.key", value),
};

export const pause = (seconds, signal) =>
  new Promise((resolve, reject) =>
    setTimeout(() => (signal?.aborted ? reject(signal.reason) : resolve()), seconds * 1000),
  );

/** Returns the reply's JSON, or a Blob if it is a file. */
export async function call(method, path, body, signal) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  if (body && !(body instanceof Blob || body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  for (let attempt = 0; ; attempt++) {
    let response;
    try {
      response = await fetch(`${base}/v1/${path}`, { method, headers, body, signal });
    } catch (error) {
      throw signal?.aborted ? error : new Error("The service cannot be reached. Is it running?");
    }
    const isFile = response.headers.get("Content-Type") === "application/octet-stream";
    const reply = await (isFile ? response.blob() : response.json()).catch(() => null);
    signal?.throwIfAborted();
    if (response.ok && reply) return reply;
    if (response.status === 401) dispatchEvent(new Event("key-refused"));
    if (response.status !== 429 || attempt === RETRIES) throw refusal(response.status, reply?.detail);
    await pause(Number(response.headers.get("Retry-After")) || 1, signal);
  }
}

/** Sends a list in calls that stay within the service's limits. Returns their replies. */
export async function sendAll(path, name, items, signal, report) {
  const replies = [];
  for (let start = 0; start < items.length; ) {
    report(start, items.length);
    let end = start;
    for (let room = 1e6; end < Math.min(items.length, start + 1000) && room > 0; end++) {
      room -= JSON.stringify(items[end]).length;
    }
    replies.push(await call("POST", path, { [name]: items.slice(start, end) }, signal));
    start = end;
  }
  return replies;
}

/** Defines a task anew, with all that `changes` leaves out as it was. It fails if another has since. */
export function redefine(task, changes) {
  const { questions, instructions, max_error, max_miss, targets, record, teacher, audit } = task;
  const definition = { questions, instructions, max_error, max_miss, targets, record, teacher, audit, ...changes };
  return call("PUT", taskPath(task.name, task.revision ? `?revision=${task.revision}` : ""), definition);
}

function refusal(status, detail) {
  const placed = ({ loc, msg }) => (loc.length > 1 ? `${loc.slice(1).join(" › ")}: ${msg}` : msg);
  const text = Array.isArray(detail) ? detail.map(placed).join("; ") : detail?.message;
  const message = text ? text[0].toUpperCase() + text.slice(1) : `The service answered ${status}`;
  const excess = Array.isArray(detail) ? detail[0].x_excess : detail?.x_excess;
  return Object.assign(new Error(message.replace(/\.?$/, ".")), { status, excess });
}
