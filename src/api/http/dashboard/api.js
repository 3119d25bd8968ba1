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

/** @typedef {{ kind: string, target: string, hint?: string }} Denial */

/**
 * @typedef {object} Result
 * @property {string} run_id
 * @property {string} outcome
 * @property {number} duration_ms
 * @property {number} peak_memory_bytes
 * @property {import("./json.js").Json} [result]
 * @property {string[]} [logs]
 * @property {string} [stdout]
 * @property {string} [stderr]
 * @property {number} [exit_code]
 * @property {string | null} [error]
 * @property {string} [notice]
 * @property {string[]} [files]
 * @property {number} [files_omitted]
 * @property {string[]} [installed]
 * @property {Denial[]} [denials]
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
 * @property {number} queued_ms
 * @property {number} cpu_ms
 * @property {Denial[]} [denials]
 * @property {string} [error]
 * @property {number} [exit_code]
 * @property {string} [code]
 * @property {string} [output] The start of the result's JSON.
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

/** A reply that is not a success. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if there was no reply.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @typedef {object} Options
 * @property {string} [method] GET, or POST if there is a body.
 * @property {Record<string, string | undefined>} [query] Empty values are left out.
 * @property {object} [body] Sent as JSON, unless it is a file.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/**
 * @param {string} path Relative, so that a proxy may put the daemon beneath a prefix.
 * @param {Options} options
 */
export async function send(path, { body, method = body ? "POST" : "GET", query = {}, headers, signal } = {}) {
  const search = String(
    new URLSearchParams(Object.entries(query).flatMap(([key, value]) => value ? [[key, value]] : [])),
  );
  const used = token.get();
  const response = await fetch(search ? `${path}?${search}` : path, {
    method,
    headers: { authorization: `Bearer ${used}`, ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal,
  }).catch(() => {
    throw new ApiError("The daemon does not answer.", 0);
  });
  if (response.ok) return response;
  if (response.status === 401 && used === token.get()) dispatchEvent(new Event(REFUSED));
  const { error = `The reply has status ${response.status}.`, hint } = await response.json().catch(() => ({}));
  throw new ApiError(hint ? `${error}\n${hint}` : error, response.status);
}

/**
 * @template T
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<T>}
 */
export async function request(path, options) {
  return JSON.parse(await (await send(path, options)).text(), keepDigits);
}

/**
 * Calls a tool, and passes on its output and progress as they come.
 * @param {string} tool
 * @param {object} body
 * @param {AbortSignal} signal
 * @param {(event: string, text: string) => void} onEvent
 * @returns {Promise<string>} The result's JSON.
 */
export async function callLive(tool, body, signal, onEvent) {
  const options = { body, signal, query: { progress: "true" }, headers: { accept: "text/event-stream" } };
  const response = await send(`api/v1/tools/${tool}`, options);
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let event = "";
  let unfinished = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) throw new ApiError("The connection to the daemon ended before the run did.", 0);
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event: ")) event = line.slice("event: ".length);
      if (!line.startsWith("data: ")) continue;
      const data = line.slice("data: ".length);
      if (event === "result") return data;
      onEvent(event, JSON.parse(data).text);
    }
  }
}
