// A value that code returned: a table as a table, and anything else with its type.

/** @import { Json, JsonList } from "./json.js" */
import { block, button, fill, folded, h, part, table } from "./dom.js";
import { count } from "./format.js";
import { isNested, Numeral, stringify } from "./json.js";

/** More cells than this take a while to lay out, so they wait for a click. */
const FIRST_CELLS = 2000;

/**
 * The parts of a DataFrame, as the runners write one.
 * @param {Json} value
 */
function asFrame(value) {
  if (!(value instanceof Map) || value.size !== 3) return;
  const columns = value.get("columns");
  const data = value.get("data");
  const total = value.get("total_rows");
  if (!Array.isArray(columns) || !Array.isArray(data) || !(total instanceof Numeral)) return;
  if (!data.every((row) => Array.isArray(row) && row.length === columns.length)) return;
  return { columns, rows: /** @type {JsonList[]} */ (data), total: Number(total.text) };
}

/** @param {Json} value */
const plain = (value) => typeof value === "string" ? value : stringify(value);

/** @param {NonNullable<ReturnType<typeof asFrame>>} frame */
function frameView({ columns, rows, total }) {
  const names = columns.map(plain);
  const numeric = names.filter((_, at) => rows.every((row) => row[at] === null || row[at] instanceof Numeral));
  const cell = (/** @type {Json} */ value) => value === null ? h("span", "muted", "null") : plain(value);
  const view = h("div", "frame stack tight");
  /** @type {(most: number) => HTMLElement} */
  function draw(most) {
    const shown = rows.slice(0, most);
    const grid = table(names, shown.map((row) => row.map(cell)), numeric);
    grid.tabIndex = 0;
    grid.querySelector("table")?.classList.remove("folding");
    const extent = `${shown.length < total ? `The first ${shown.length} of ` : ""}${count(total, "row")}`;
    const more = most < rows.length && button(`Show ${count(rows.length, "row")}`, () => draw(rows.length), "link");
    return fill(view, grid, h("p", "row muted", extent, more));
  }
  return draw(Math.ceil(FIRST_CELLS / names.length));
}

/**
 * An object of plain values, which is how a Series arrives.
 * @param {Json} value
 */
function asPairs(value) {
  if (!(value instanceof Map) || !value.size || [...value.values()].some(isNested)) return;
  return { columns: ["key", "value"], rows: [...value], total: value.size };
}

/** @type {(value: Json) => boolean} */
export const hasNull = (value) => isNested(value) ? [...value.values()].some(hasNull) : value === null;

/** @param {Json} value */
function typeName(value) {
  if (asFrame(value)) return "table";
  if (value instanceof Numeral) return "number";
  if (value instanceof Map) return "object";
  if (Array.isArray(value)) return `list of ${value.length}`;
  return value === null ? "null" : typeof value;
}

/** @type {(title: string, value: Json) => HTMLElement} */
export function valueView(title, value) {
  const frame = asFrame(value);
  const pairs = asPairs(value);
  let content;
  if (frame) {
    content = [frameView(frame)];
  } else if (pairs) {
    // A table does not tell "1" from 1.
    content = [frameView(pairs), folded(["As JSON"], () => [block(stringify(value))])];
  } else if (value instanceof Map && [...value.values()].some(asFrame)) {
    content = [...value].map(([key, member]) => valueView(key, member));
  } else {
    // Text of several lines is easier to read without its escapes.
    content = [block(typeof value === "string" && value.includes("\n") ? value : stringify(value))];
  }
  const view = part(title, ...content);
  view.querySelector("h3")?.append(" ", h("span", "badge plain", typeName(value)));
  return view;
}
