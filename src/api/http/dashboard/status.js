// Keeps the daemon's status up to date, and says when the daemon does not answer.

/** @import { Status } from "./api.js" */
import { request, token } from "./api.js";

const INTERVAL_MS = 2000;

const banner = /** @type {HTMLElement} */ (document.querySelector(".outage"));
const updates = new EventTarget();

/** @type {Status | undefined} */
let latest;

/** Counts requests, so that a slow reply cannot replace a later one. */
let asked = 0;
let underWay = 0;

export async function refreshStatus() {
  const mine = ++asked;
  underWay++;
  try {
    /** @type {Status} */
    const status = await request("api/v1/status");
    if (mine !== asked && latest) return;
    latest = status;
    banner.hidden = true;
    updates.dispatchEvent(new Event("status"));
  } catch (error) {
    if (mine !== asked) return;
    banner.textContent = `${/** @type {Error} */ (error).message} Trying again…`;
    banner.hidden = !token.get();
  } finally {
    underWay--;
  }
}

/**
 * Calls `listener` with the status that is known, and then with each new one, until `signal` aborts.
 * @type {(listener: (status: Status) => unknown, signal: AbortSignal) => void}
 */
export function watchStatus(listener, signal) {
  const tell = () => latest && listener(latest);
  updates.addEventListener("status", tell, { signal });
  tell();
}

/** For a new token, which may be another caller's. */
export function forgetStatus() {
  latest = undefined;
  banner.hidden = true;
}

function poll() {
  if (token.get() && !document.hidden && !underWay) refreshStatus();
}

setInterval(poll, INTERVAL_MS);
document.addEventListener("visibilitychange", poll);
