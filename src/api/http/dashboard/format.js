// Values as people read them.

/** @import { Tone } from "./dom.js" */
import { badge } from "./dom.js";

/** @param {number} number */
const short = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 100 ? 1 : 0 });

/** @param {number} ms */
export const duration = (ms) => ms < 1000 ? `${short(ms)} ms` : `${short(ms / 1000)} s`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${short(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} time */
export const moment = (time) =>
  new Date(time).toLocaleString([], {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
  });

/** @type {(number: number, noun: string) => string} */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {unknown} value */
export const pretty = (value) => JSON.stringify(value, null, 2);

/** @type {(outcome: string) => Tone} */
export function toneOf(outcome) {
  if (outcome === "ok") return "good";
  if (outcome === "cancelled") return "plain";
  return ["error", "setup_failed"].includes(outcome) ? "bad" : "warn";
}

/** @param {string} outcome */
export const outcomeBadge = (outcome) => badge(toneOf(outcome), outcome);
