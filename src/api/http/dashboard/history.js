// Past runs: totals, charts, and a record for each.

/** @import { Run } from "./api.js" */
import { request } from "./api.js";
import { latencyChart, outcomeChart } from "./charts.js";
import { button, card, empty, field, fill, h, heading, options, refreshable, stack, table, tiles } from "./dom.js";
import { duration, moment, outcomeBadge, size } from "./format.js";
import { showRecord } from "./record.js";

const MOST_RUNS = 500;
const PAGE = 25;

/**
 * The history also records these, though they run no code. Each visit to Files makes some.
 * @param {string} tool
 */
const isFileOperation = (tool) => /^(file |workspace |resources\/)|_(files?|workspace)$/.test(tool);

/**
 * By nearest rank.
 * @type {(runs: Run[], share: number) => string}
 */
function percentile(runs, share) {
  const sorted = runs.map((run) => run.duration_ms).sort((a, b) => a - b);
  return duration(sorted[Math.ceil(share * sorted.length) - 1]);
}

/** @type {(title: string, runs: Run[], showsCaller: boolean) => HTMLElement} */
function listing(title, runs, showsCaller) {
  const columns = [
    "Started",
    "Outcome",
    "Tool",
    "Policy",
    ...showsCaller ? ["Caller"] : [],
    "Time",
    "Memory",
    "Denials",
  ];
  const row = (/** @type {Run} */ run) => [
    button(moment(run.started), () => showRecord(run), "link"),
    outcomeBadge(run.outcome),
    h("code", {}, run.tool),
    run.policy,
    ...showsCaller ? [run.caller] : [],
    duration(run.duration_ms),
    run.peak_memory_bytes ? size(run.peak_memory_bytes) : "–",
    String(run.denials?.length ?? "–"),
  ];
  const [rows, place] = [h("div", "runs"), h("span", "muted")];
  let first = 0;
  /** @param {number} step */
  function turn(step) {
    if (first + step >= 0 && first + step < runs.length) first += step;
    const shown = runs.slice(first, first + PAGE);
    fill(rows, table(columns, shown.map(row), columns.slice(-3)));
    fill(place, `${first + 1}–${first + shown.length} of ${runs.length}`);
  }
  turn(0);
  const paging = runs.length > PAGE ? [button("Newer", () => turn(-PAGE)), button("Older", () => turn(PAGE))] : [];
  return card(title, h("div", "row", place, ...paging), rows);
}

/** @type {(runs: Run[], showsCaller: boolean) => HTMLElement[]} */
function report(runs, showsCaller) {
  if (!runs.length) return [h("div", "card", empty("There are no runs to show."))];
  const title = isFileOperation(runs[0].tool) ? "File operations" : "Runs";
  const good = runs.filter((run) => run.outcome === "ok").length;
  return [
    tiles([
      [title, runs.length],
      ["Succeeded", `${Math.floor(100 * good / runs.length)}%`],
      ["Median time", percentile(runs, 0.5)],
      ["95th percentile", percentile(runs, 0.95)],
    ]),
    h(
      "div",
      "columns charts",
      card("Latency", h("span", "muted", "A dot for each run, in order"), stack(latencyChart(runs))),
      card("Outcomes", null, stack(...outcomeChart(runs))),
    ),
    listing(title, runs, showsCaller),
  ];
}

/** @param {import("./main.js").Visit} visit */
export function history({ status: { admin } }) {
  const filters = /** @type {const} */ ([["Tool", "tool", "All runs"], ["Outcome", "outcome", "All"]])
    .map(([label, key, all]) => ({ label, key, all, select: h("select") }));
  const [{ select: tool }] = filters;
  const body = stack();
  /** @type {Run[]} */
  let runs = [];

  function draw() {
    const passes = (/** @type {Run} */ run) =>
      filters.every(({ key, select }) => ["", run[key]].includes(select.value));
    const wanted = tool.value ? runs : runs.filter((run) => !isFileOperation(run.tool));
    fill(body, ...report(wanted.filter(passes), admin));
  }

  filters.forEach(({ select }) => select.addEventListener("change", draw));
  return refreshable(async (refresh) => {
    ({ runs } = await request(`api/v1/runs?limit=${MOST_RUNS}`));
    for (const { key, all, select } of filters) {
      const chosen = select.value;
      const names = new Set([chosen, ...runs.map((run) => run[key])].filter(Boolean));
      fill(select, h("option", { value: "" }, all), ...options([...names].sort())).value = chosen;
    }
    draw();
    const lead = `${admin ? "Every caller's" : "Your"} newest runs, up to ${MOST_RUNS}. ` +
      "To see file operations, choose one under Tool.";
    return [heading("History", lead, ...filters.map(({ label, select }) => field(label, select)), refresh), body];
  });
}
