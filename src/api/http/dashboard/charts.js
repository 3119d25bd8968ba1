// The history's charts. Widths are percentages, so that text keeps its size at any width.

/** @import { Run } from "./api.js" */
import { h, svg } from "./dom.js";
import { duration, moment, outcomeBadge, toneOf } from "./format.js";

const HEIGHT = 170;

/**
 * A dot for each run, oldest first, on a logarithmic scale.
 * @param {Run[]} runs At least one, newest first.
 */
export function latencyChart(runs) {
  const powers = runs.map((run) => Math.log10(Math.max(run.duration_ms, 0.1)));
  const low = Math.floor(Math.min(...powers));
  const high = Math.max(low + 1, Math.ceil(Math.max(...powers)));
  const y = (/** @type {number} */ power) => HEIGHT * (high - power) / (high - low);

  const grid = Array.from({ length: high - low + 1 }, (_, step) => low + step).flatMap((power) => [
    svg("line", { x1: 0, x2: "100%", y1: y(power), y2: y(power) }),
    svg("text", { x: -8, y: y(power) + 4, "text-anchor": "end" }, duration(10 ** power)),
  ]);
  const dots = runs.map((run, at) =>
    svg(
      "circle",
      { class: toneOf(run.outcome), cx: `${100 - 100 * (at + 0.5) / runs.length}%`, cy: y(powers[at]), r: 3.5 },
      svg("title", {}, `${run.tool}: ${run.outcome} in ${duration(run.duration_ms)}`),
    )
  );
  const ends = [
    svg("text", { x: 0, y: HEIGHT + 20 }, moment(runs[runs.length - 1].started)),
    svg("text", { x: "100%", y: HEIGHT + 20, "text-anchor": "end" }, moment(runs[0].started)),
  ];
  const about = { role: "img", "aria-label": `The duration of each of ${runs.length} runs` };
  return h("div", "plot", svg("svg", { class: "chart", height: HEIGHT, ...about }, ...grid, ...dots, ...ends));
}

/**
 * A bar for each outcome, the commonest first.
 * @param {Run[]} runs
 */
export function outcomeChart(runs) {
  const groups = [...Map.groupBy(runs, (run) => run.outcome)].sort(([, a], [, b]) => b.length - a.length);
  return groups.map(([outcome, { length }]) =>
    h(
      "div",
      "stack tight",
      h("div", "row apart", outcomeBadge(outcome), h("span", "number", String(length))),
      svg(
        "svg",
        { class: "chart", height: 6, "aria-hidden": "true" },
        svg("rect", { width: "100%", height: 6, rx: 3 }),
        svg("rect", { class: toneOf(outcome), width: `${100 * length / runs.length}%`, height: 6, rx: 3 }),
      ),
    )
  );
}
