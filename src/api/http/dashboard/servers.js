// The upstream MCP servers, and how code calls each of their tools.

/** @import { Schema } from "./api.js" */
import { request } from "./api.js";
import {
  badge,
  block,
  button,
  card,
  empty,
  failure,
  field,
  fill,
  folded,
  h,
  heading,
  part,
  stack,
  whenChanged,
} from "./dom.js";
import { count } from "./format.js";
import { policyPicker } from "./pickers.js";
import { openInPlayground } from "./playground.js";
import { keysOf } from "./schema.js";
import { watchStatus } from "./status.js";

/** @typedef {{ name: string, description: string | null, input_schema: Schema, programs: Record<string, string> }} Tool */
/** @typedef {{ name: string, tools: Tool[], error?: string, starting?: boolean }} Server */

/** @type {(tool: Tool, policy: string) => HTMLElement} */
function entry({ name, description, input_schema, programs }, policy) {
  const gist = description?.trim().split(/(?<=\.)\s|\n/)[0].slice(0, 120);
  /** @param {string} title */
  function program(title) {
    const language = title.toLowerCase();
    const code = programs[language];
    const open = () => openInPlayground({ policy, program: { language, title: name, code } });
    return part(title, block(code), h("div", {}, button("Open in Playground", open)));
  }
  return folded([h("code", {}, name), h("span", "muted", gist)], () => [
    description !== gist && h("p", "prose", description),
    part("Arguments", keysOf(input_schema)),
    h("div", "columns", program("Python"), program("TypeScript")),
    Boolean(input_schema.required?.length) && h("p", "muted", "The arguments are samples. Put in your own values."),
  ]);
}

/**
 * Whether it has every word, in any order, so that "git log" finds `git__git_log`.
 * @type {(tool: Tool, words: string) => boolean}
 */
function matches({ name, description }, words) {
  const text = `${name} ${description ?? ""}`.toLowerCase();
  return words.toLowerCase().split(/[\s_.-]+/).every((word) => text.includes(word));
}

/** @type {(shown: { server: Server, words: string, policy: string }) => HTMLElement} */
function listing({ server: { name, tools, error, starting }, words, policy }) {
  if (starting) return card(name, badge("info", "starting"), empty("Waiting for it to list its tools."));
  if (error) return card(name, badge("bad", "unavailable"), stack(failure(error)));
  const found = tools.filter((tool) => matches(tool, words)).map((tool) => entry(tool, policy));
  return card(name, badge("good", count(tools.length, "tool")), ...found, !found.length && empty("No tool to show."));
}

/** A place for one server's card, which stays as it is while the others arrive. */
function slot() {
  const element = h("div");
  return {
    element,
    show: whenChanged((/** @type {Parameters<typeof listing>[0]} */ shown) => fill(element, listing(shown))),
  };
}

/** @param {import("./main.js").Visit} visit */
export function servers({ signal }) {
  const { policy } = policyPicker("servers", signal);
  const search = h("input", { type: "search" });
  const body = stack(empty("Loading…"));
  /** @type {ReturnType<typeof slot>[]} */
  let slots = [];
  /** @type {Server[] | undefined} */
  let servers;

  function draw() {
    if (!servers) return;
    if (slots.length !== servers.length || !slots.length) {
      const none = "This policy reaches no upstream server. The operator adds them to mcp_config.json.";
      slots = servers.map(slot);
      fill(body, ...slots.map(({ element }) => element), !slots.length && h("div", "card", empty(none)));
    }
    servers.forEach((server, at) => slots[at].show({ server, words: search.value, policy: policy.value }));
  }

  async function load() {
    const asked = policy.value;
    /** @type {{ servers?: Server[], error?: Error }} */
    const reply = await request("api/v1/servers", { query: { policy: asked, wait: "false" } })
      .catch((error) => ({ error }));
    if (asked !== policy.value) return;
    servers = reply.servers;
    if (servers) return draw();
    slots = [];
    fill(body, failure(reply.error));
  }

  search.addEventListener("input", draw);
  policy.addEventListener("change", load);
  watchStatus(() => (!servers || servers.some(({ starting }) => starting)) && load(), signal);
  const controls = [field("Find a tool", search), field("Policy", policy), button("Refresh", load)];
  return stack(heading("Servers", "The upstream MCP tools that your code can call.", ...controls), body);
}
