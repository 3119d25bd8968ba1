// What was typed and chosen. It is in the tab's storage, so it outlasts a reload and a revoked token.

const PREFIX = "sandboxd-draft:";
const DELAY_MS = 300;

/** Fired on the window when the browser has no room for a draft. */
export const UNSAVED = "draft-unsaved";

/**
 * Drafts that are still to be stored, or did not fit.
 * @type {Map<string, () => unknown>}
 */
const pending = new Map();
let timer = 0;

function flush() {
  for (const [key, read] of pending) {
    try {
      sessionStorage.setItem(PREFIX + key, JSON.stringify(read()));
      pending.delete(key);
    } catch {
      dispatchEvent(new Event(UNSAVED));
    }
  }
}

/**
 * @param {string} key
 * @param {() => unknown} read Is called once typing pauses, since a draft may be large.
 */
export function saveDraft(key, read) {
  pending.set(key, read);
  clearTimeout(timer);
  timer = setTimeout(flush, DELAY_MS);
}

/**
 * @template T
 * @param {string} key
 * @returns {T | null}
 */
export function loadDraft(key) {
  return /** @type {T} */ (pending.get(key)?.()) ?? JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "null");
}

export function forgetDrafts() {
  pending.clear();
  Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX)).forEach((key) => sessionStorage.removeItem(key));
}

/**
 * Gives a field its last text, and keeps what is typed in it.
 * @type {(key: string, control: HTMLInputElement | HTMLTextAreaElement) => void}
 */
export function keepTyped(key, control) {
  control.value = loadDraft(key) ?? control.value;
  control.addEventListener("input", () => saveDraft(key, () => control.value));
}

addEventListener("pagehide", flush);
