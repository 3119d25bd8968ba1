// The engine's state, and the layers that a real run has shown to be in force.

/** @import { Status } from "./api.js" */
import { badge, card, empty, facts, fill, h, heading, marked, stack, table, tiles, whenChanged } from "./dom.js";
import { moment, size } from "./format.js";
import { watchStatus } from "./status.js";

/** @type {(text?: string, hint?: string) => HTMLElement} */
const withHint = (text, hint) => h("div", {}, ...marked(text), h("p", "muted", ...marked(hint)));

/** @param {Status} status */
function layers({ layers }) {
  if (!layers.length) return empty("The check is waiting for a free slot.");
  const rows = layers.map(({ name, status, detail, hint }) => [
    name,
    status === "ok" ? badge("good", "enforced") : badge("bad", status),
    withHint(detail, hint),
  ]);
  return table(["Layer", "State", "Detail"], rows);
}

/** @param {Status} status */
function running({ running }) {
  const rows = running.map((run) => [moment(run.started), run.caller, run.tool, run.policy]);
  return rows.length ? table(["Started", "Caller", "Tool", "Policy"], rows) : empty("Nothing is running.");
}

/** @param {Status} status */
function report(status) {
  const runtimes = Object.entries(status.runtimes).map(([name, { version, error, hint }]) => [
    name,
    version ? badge("good", "ready") : badge("warn", "missing"),
    withHint(version ?? error, hint),
  ]);
  const whose = status.admin ? "every caller's runs" : "your own runs";
  return [
    heading("Status", `sandboxd ${status.version}, showing ${whose}.`),
    tiles([
      ["Running", status.running.length],
      ["Queued", status.queued],
      ["Pre-started sandboxes", status.parked],
      ["Sessions", status.sessions.length],
      ["Most runs at once", status.max_concurrent],
      ["Memory budget", size(status.memory_budget_bytes)],
    ]),
    h(
      "div",
      "columns",
      card("Enforced layers", h("span", "muted", "Checked in a real sandbox"), layers(status)),
      stack(
        card("Runtimes", null, table(["Runtime", "State", "Version"], runtimes)),
        card("Under way", null, running(status)),
      ),
    ),
    card(
      "Your policies",
      null,
      stack(facts(status.policy_details.map(({ name, summary }) => [name, withHint(summary)]))),
    ),
  ];
}

/** @param {import("./main.js").Visit} visit */
export function overview({ signal }) {
  const page = stack();
  watchStatus(whenChanged((status) => fill(page, ...report(status))), signal);
  return page;
}
