// The languages that the caller's tools run, and how to call each.

/** @import { Schema } from "./api.js" */
import { request } from "./api.js";

/**
 * @typedef {object} Language
 * @property {string} name As `execute_code` knows it.
 * @property {string} title
 * @property {string} tool
 */

/** @type {Record<string, string>} */
const TITLES = {
  javascript: "JavaScript",
  typescript: "TypeScript",
  bash: "Shell",
  cpp: "C++",
  php: "PHP",
  sql: "SQL",
};

/**
 * Those that have a better tool than `execute_code`.
 * @type {Record<string, string>}
 */
const OWN_TOOLS = { python: "run_python", javascript: "run_javascript", typescript: "run_typescript", bash: "shell" };

/** @returns {Promise<Language[]>} */
export async function offeredLanguages() {
  /** @type {{ tools: { name: string, inputSchema: Schema }[] }} */
  const { tools } = await request("api/v1/tools");
  const schemas = new Map(tools.map(({ name, inputSchema }) => [name, inputSchema]));
  const own = Object.keys(OWN_TOOLS).filter((name) => schemas.has(OWN_TOOLS[name]));
  const plain = (schemas.get("execute_code")?.properties?.language.enum ?? []).map(String);
  // `node` is another name for JavaScript.
  return [...new Set([...own, ...plain.filter((name) => name !== "node")])].map((name) => ({
    name,
    title: TITLES[name] ?? name[0].toUpperCase() + name.slice(1),
    tool: own.includes(name) ? OWN_TOOLS[name] : "execute_code",
  }));
}

/** @param {Language} language */
export const takesParams = ({ tool }) => tool.startsWith("run_");

/**
 * The tool's arguments. The daemon parses `params`, so that large numbers keep every digit.
 * @type {(language: Language, code: string, params: string) => object}
 */
export function argumentsFor(language, code, params) {
  if (takesParams(language)) return { code, params };
  return language.tool === "shell" ? { command: code } : { language: language.name, code };
}
