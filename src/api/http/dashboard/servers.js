// The upstream MCP servers, and how code calls each of their tools.

/** @import { Schema, Status } from "./api.js" */
import { request } from "./api.js";
import {
  badge,
  block,
  card,
  empty,
  failure,
  field,
  fill,
  folded,
  h,
  heading,
  part,
  refreshable,
  stack,
} from "./dom.js";
import { keysOf } from "./schema.js";
import { policyPicker } from "./task.js";

/** @typedef {{ name: string, description: string | null, input_schema: Schema, python: string, typescript: string }} Tool */
/** @typedef {{ name: string, tools: Tool[], error?: string }} Server */

/** @param {Tool} tool */
function entry({ name, description, input_schema, python, typescript }) {
  const gist = description?.trim().split(/(?<=\.)\s|\n/)[0].slice(0, 120);
  return folded([h("code", {}, name), h("span", "muted", gist)], () => [
    description !== gist && h("p", "prose", description),
    part("Arguments", keysOf(input_schema)),
    h("div", "columns", part("Python", block(python)), part("TypeScript", block(typescript))),
  ]);
}

/** @type {(server: Server, words: string) => HTMLElement} */
function listing({ name, tools, error }, words) {
  if (error) return card(name, badge("bad", "unavailable"), stack(failure(error)));
  const found = tools.filter((tool) => `${tool.name} ${tool.description ?? ""}`.toLowerCase().includes(words));
  const count = badge("good", `${tools.length} ${tools.length === 1 ? "tool" : "tools"}`);
  return card(name, count, ...found.map(entry), !found.length && empty("No tool to show."));
}

/** @param {Status} status */
export function servers(status) {
  const { policy } = policyPicker(status);
  const search = h("input", { type: "search" });
  const body = stack();
  /** @type {Server[]} */
  let servers = [];

  function draw() {
    const none = "This policy reaches no upstream server. The operator adds them to mcp_config.json.";
    const cards = servers.map((server) => listing(server, search.value.trim().toLowerCase()));
    fill(body, ...cards, !cards.length && h("div", "card", empty(none)));
  }

  async function load() {
    const asked = policy.value;
    const reply = await request(`api/v1/servers?${new URLSearchParams({ policy: asked })}`);
    if (asked === policy.value) ({ servers } = reply);
    draw();
  }

  search.addEventListener("input", draw);
  policy.addEventListener("change", () => load().catch((error) => fill(body, failure(error))));
  return refreshable(async (refresh) => {
    await load();
    const lead = "The upstream MCP tools that your code can call.";
    return [heading("Servers", lead, field("Find a tool", search), field("Policy", policy), refresh), body];
  });
}
