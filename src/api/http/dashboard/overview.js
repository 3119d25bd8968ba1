// The engine's state, and the layers that a real run has shown to be in force.

/** @import { Status } from "./api.js" */
import { request } from "./api.js";
import { badge, card, empty, facts, h, heading, marked, refreshable, stack, table, tiles } from "./dom.js";
import { moment, size } from "./format.js";

/** @type {(text?: string, hint?: string) => HTMLElement} */
const withHint = (text, hint) => h("div", {}, ...marked(text), h("p", "muted", ...marked(hint)));

/** @param {Status} status */
function layers({ layers }) {
  if (!layers.length) return empty("No slot was free for the check. Refresh to try again.");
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

export const overview = () =>
  refreshable(async (refresh) => {
    /** @type {Status} */
    const status = await request("api/v1/status");
    const runtimes = Object.entries(status.runtimes).map(([name, { version, error, hint }]) => [
      name,
      version ? badge("good", "ready") : badge("warn", "missing"),
      withHint(version ?? error, hint),
    ]);
    const whose = status.admin ? "every caller's runs" : "your own runs";
    return [
      heading("Status", `sandboxd ${status.version}, showing ${whose}.`, refresh),
      tiles([
        ["Running", status.running.length],
        ["Queued", status.queued],
        ["Parked sandboxes", status.parked],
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
      card("Your policies", null, stack(facts(status.policy_details.map(({ name, summary }) => [name, summary])))),
    ];
  });
