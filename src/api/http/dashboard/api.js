// Calls to the daemon, and the shapes of its replies.

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} caller
 * @property {boolean} admin
 * @property {number} max_concurrent
 * @property {number} memory_budget_bytes
 * @property {number} queued
 * @property {number} parked
 * @property {string[]} sessions
 * @property {Pick<Run, "run_id" | "caller" | "policy" | "tool" | "started">[]} running
 * @property {{ name: string, status: string, detail: string, hint?: string }[]} layers
 * @property {Record<string, { version?: string, error?: string, hint?: string }>} runtimes
 * @property {{ name: string, summary: string }[]} policy_details The default first.
 */

/**
 * @typedef {object} Result
 * @property {string} outcome
 * @property {number} duration_ms
 * @property {number} peak_memory_bytes
 * @property {unknown} [result]
 * @property {string[]} [logs]
 * @property {string} [stdout]
 * @property {string} [stderr]
 * @property {number} [exit_code]
 * @property {string | null} [error]
 * @property {string} [notice]
 * @property {string[]} [files]
 * @property {string[]} [installed]
 * @property {{ kind: string, target: string, hint: string }[]} [denials]
 * @property {{ mime_type: string, data: string }[]} [images]
 */

/**
 * @typedef {object} Run
 * @property {string} run_id
 * @property {string} started
 * @property {string} caller
 * @property {string} policy
 * @property {string} tool
 * @property {string} outcome
 * @property {number} duration_ms
 * @property {number} peak_memory_bytes
 * @property {{ kind: string, target: string }[]} [denials]
 */

/**
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {string | string[]} [type]
 * @property {string} [description]
 * @property {unknown[]} [enum]
 * @property {unknown} [const]
 * @property {Schema[]} [oneOf]
 * @property {Schema[]} [anyOf]
 * @property {Schema} [items]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 */

const KEY = "sandboxd-token";

/** In the tab's own storage, and not a cookie, which the browser would also send to other ports. */
export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

/** Fired on the window when the daemon refuses the token. */
export const REFUSED = "token-refused";

/**
 * Keeps every digit of a large integer, which a double would round.
 * @type {(key: string, value: unknown, context?: { source?: string }) => unknown}
 */
function keepDigits(_, value, { source = "" } = {}) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return isRounded ? Reflect.get(JSON, "rawJSON")(source) : value;
}

/**
 * A GET, or a POST if there is a body.
 * @template T
 * @param {string} path Relative, so that a proxy may put the daemon beneath a prefix.
 * @param {{ body?: object, signal?: AbortSignal }} options
 * @returns {Promise<T>}
 */
export async function request(path, { body, signal } = {}) {
  const headers = { "authorization": `Bearer ${token.get()}`, "content-type": "application/json" };
  const sent = fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  const response = await sent.catch(() => {
    throw new Error("The daemon does not answer.");
  });
  if (response.ok) return JSON.parse(await response.text(), keepDigits);
  if (response.status === 401) dispatchEvent(new Event(REFUSED));
  const { error = `The reply has status ${response.status}.`, hint } = await response.json().catch(() => ({}));
  throw new Error(hint ? `${error}\n${hint}` : error);
}
