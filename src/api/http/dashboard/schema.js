// A JSON Schema as a table of its keys. An upstream server's may be of any shape.

/** @import { Schema } from "./api.js" */
import { badge, h, marked, table } from "./dom.js";

const DEEPEST = 3;

/** @type {(schema?: Schema) => string} */
export function typeOf(schema) {
  const choices = schema?.oneOf ?? schema?.anyOf;
  if (Array.isArray(schema?.enum)) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (Array.isArray(choices)) return choices.map(typeOf).join(" | ");
  if (schema?.const !== undefined) return JSON.stringify(schema.const);
  if (schema?.type === "array") return `list of ${typeOf(schema.items)}`;
  return [schema?.type ?? "any"].flat().filter((name) => typeof name === "string").join(" | ");
}

/** @type {(schema: Schema | undefined, path: string[]) => HTMLElement[][]} */
function rows(schema, path) {
  if (path.length >= DEEPEST) return [];
  return Object.entries(schema?.properties ?? {}).flatMap(([key, inner]) => {
    const isRequired = Array.isArray(schema?.required) && schema.required.includes(key);
    const name = h(
      "span",
      "key",
      h("code", {}, [...path, key].join(".")),
      " ",
      isRequired && badge("plain", "required"),
    );
    const own = [name, h("code", "muted", typeOf(inner)), h("span", {}, ...marked(inner?.description))];
    return [own, ...inner?.items ? rows(inner.items, [...path, `${key}[]`]) : rows(inner, [...path, key])];
  });
}

/** @param {Schema} [schema] */
export function keysOf(schema) {
  const all = rows(schema, []);
  return all.length ? table(["Key", "Type", "Meaning"], all) : h("code", "muted", typeOf(schema));
}
