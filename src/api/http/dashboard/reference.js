// The API reference, from the daemon's own OpenAPI document.

/** @import { Schema } from "./api.js" */
import { request } from "./api.js";
import { badge, block, card, folded, h, heading, marked, part, stack, table } from "./dom.js";
import { keysOf, typeOf } from "./schema.js";

/** @typedef {{ $ref?: string, description?: string, content?: Record<string, { schema: Schema }> }} Body */

/**
 * @typedef {object} Operation
 * @property {string} summary
 * @property {string} [description]
 * @property {string} [operationId]
 * @property {unknown[]} [security]
 * @property {{ name: string, in: string, description: string, schema: Schema }[]} [parameters]
 * @property {Body} [requestBody]
 * @property {Record<string, Body>} responses
 */

/** @typedef {{ openapi: string, paths: Record<string, Record<string, Operation>> }} Document */
/** @typedef {Operation & { method: string, path: string }} Route */

/**
 * @template {{ $ref?: string }} T
 * @param {Document} document
 * @param {T} item
 * @returns {T}
 */
function resolve(document, item) {
  return item.$ref?.split("/").slice(1).reduce((within, key) => within[key], Object(document)) ?? item;
}

/** @type {(document: Document, title: string, body: Body) => HTMLElement[]} */
const contents = (document, title, body) =>
  Object.entries(resolve(document, body).content ?? {})
    .map(([media, { schema }]) => part(`${title}, as ${media}`, keysOf(resolve(document, schema))));

/**
 * Bodies that work as they are.
 * @type {Record<string, object>}
 */
const BODIES = {
  "/mcp": { jsonrpc: "2.0", id: 1, method: "tools/list" },
  "/api/v1/tools/run_python": { code: "6 * 7" },
  "/api/v1/tools/run_javascript": { code: "6 * 7" },
  "/api/v1/tools/run_typescript": { code: "6 * 7" },
  "/api/v1/tools/execute_code": { language: "python", code: "print(6 * 7)" },
  "/api/v1/tools/shell": { command: "ls" },
};

/** @param {Route} route */
function command({ method, path, security, requestBody }) {
  const json = requestBody?.content?.["application/json"];
  const body = BODIES[path] ?? Object.fromEntries((json?.schema.required ?? []).map((key) => [key, "…"]));
  const verb = method === (json ? "post" : "get") ? "" : `-X ${method.toUpperCase()} `;
  // curl reads braces as a list of choices.
  const address = path.slice(1).replace(/\{(\w+)\}/g, (_, name) => name.toUpperCase());
  return [
    `curl ${verb}'${new URL(".", location.href)}${address}'`,
    security?.length !== 0 && '-H "Authorization: Bearer $SANDBOXD_TOKEN"',
    path === "/mcp" && "-H 'Accept: application/json, text/event-stream'",
    json && `-H 'Content-Type: application/json' --data '${JSON.stringify(body)}'`,
    requestBody && !json && "--upload-file FILE",
  ].filter(Boolean).join(" \\\n  ");
}

/** @type {(document: Document, route: Route) => HTMLElement} */
function entry(document, route) {
  const { method, path, summary, description, parameters = [], requestBody = {}, responses } = route;
  const verb = badge(method === "get" ? "info" : "good", method.toUpperCase());
  verb.classList.add("method");
  const rows = parameters.map((
    each,
  ) => [h("code", {}, each.name), each.in, typeOf(each.schema), h("span", {}, ...marked(each.description))]);
  return folded([verb, h("code", {}, path), h("span", "muted", ...marked(summary))], () => [
    description && h("p", {}, ...marked(description)),
    block(command(route)),
    rows.length > 0 && part("Parameters", table(["Name", "In", "Type", "Meaning"], rows)),
    ...contents(document, "Request", requestBody),
    ...Object.entries(responses)
      .flatMap(([status, body]) => contents(document, status === "default" ? "Failure" : `Reply ${status}`, body)),
  ]);
}

export async function reference() {
  /** @type {Document} */
  const document = await request("openapi.json");
  const routes = Object.entries(document.paths)
    .flatMap(([path, methods]) => Object.entries(methods).map(([method, rest]) => ({ method, path, ...rest })));
  const groups = Map.groupBy(routes, ({ path }) => path.startsWith("/api/v1/tools") ? "Tools" : "Daemon");
  return stack(
    heading("API", `From /openapi.json (OpenAPI ${document.openapi}), with the tools that your token is offered.`),
    h("p", "muted", ...marked("The commands take your token from the variable `SANDBOXD_TOKEN`.")),
    ...[...groups].map(([title, routes]) => card(title, null, ...routes.map((route) => entry(document, route)))),
  );
}
