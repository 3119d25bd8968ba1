// JSON as it was written. JSON.parse would sort keys such as "2024", round large numbers and drop the ".0" of a float.

export class Numeral {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** @typedef {null | boolean | string | Numeral | JsonList | JsonObject} Json */
/** @typedef {Json[]} JsonList */
/** @typedef {Map<string, Json>} JsonObject */

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * Turns each string and number into a string that starts with its kind, which JSON.parse then leaves alone.
 * @param {string} text
 * @returns {Json}
 */
export function parseExactly(text) {
  const tagged = text.replace(STRING_OR_NUMBER, (found) => found[0] === '"' ? `"s${found.slice(1)}` : `"n${found}"`);
  return JSON.parse(tagged, (_, value) => {
    if (typeof value === "string") return value[0] === "s" ? value.slice(1) : new Numeral(value.slice(1));
    if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
    return new Map(Object.entries(value).map(([key, member]) => [key.slice(1), member]));
  });
}

/** @type {(value: Json) => value is JsonList | JsonObject} */
export const isNested = (value) => Array.isArray(value) || value instanceof Map;

/**
 * Indented, but for a list of plain values, which stays on one line.
 * @param {Json} value
 * @returns {string}
 */
export function stringify(value, indent = "") {
  if (value instanceof Numeral) return value.text;
  if (!isNested(value)) return JSON.stringify(value);
  const inner = `${indent}  `;
  const lines = (/** @type {string[]} */ items) => `\n${inner}${items.join(`,\n${inner}`)}\n${indent}`;
  if (value instanceof Map) {
    const members = [...value].map(([key, member]) => `${JSON.stringify(key)}: ${stringify(member, inner)}`);
    return value.size ? `{${lines(members)}}` : "{}";
  }
  const items = value.map((item) => stringify(item, inner));
  return `[${value.some(isNested) ? lines(items) : items.join(", ")}]`;
}
