// The test's setting, which comes as an argument of JSON, and its daemon, which a check can restart.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

export const setting = JSON.parse(process.argv[2]);
export const { hostile } = setting;
export const PATIENCE = 150_000;

/** No other test uses this address, so the port is still free after a restart. */
export const HOST = "127.0.0.21";

export async function until(isSo) {
  for (const end = Date.now() + PATIENCE; !await isSo(); await new Promise((done) => setTimeout(done, 20))) {
    assert.ok(Date.now() < end, `gave up waiting: ${isSo}`);
  }
}

export function writeInHome(name, text) {
  const path = `${process.env.HOME}/${name}`;
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

export const writeConfig = (name, text) => writeInHome(`.config/sandboxd/${name}`, text);

const agentConfig = readFileSync(`${process.env.HOME}/.config/sandboxd/sandboxd.toml`, "utf8");
export const configure = (keys) =>
  writeConfig("sandboxd.toml", `upstream.start_timeout = "10m"\n${keys}\n${agentConfig}`);

export const ctl = (...args) => execFileSync(setting.sandboxctl, args, { encoding: "utf8", stdio: "pipe" }).trim();

export const daemon = {
  log: "",
  port: 0,

  async start() {
    const from = this.log.length;
    // It ends with this program, however that ends.
    const command = ["--pdeathsig", "KILL", setting.sandboxd, "--http", `${HOST}:${this.port}`];
    this.child = spawn("setpriv", command, { stdio: ["ignore", "ignore", "pipe"] });
    this.child.stderr.on("data", (text) => this.log += text);
    const address = () => this.log.slice(from).match(`http://${HOST}:(\\d+)\\D`);
    await until(() => {
      assert.equal(this.child.exitCode, null, this.log);
      return address() && this.log.includes("listening on", from);
    });
    this.port = address()[1];
    this.url = `http://${HOST}:${this.port}/`;
  },

  async stop() {
    this.child.kill();
    await once(this.child, "exit");
  },

  newToken(name) {
    this.token = ctl("token", "create", name);
  },

  async call(path, body, method = body ? "POST" : "GET") {
    const headers = { authorization: `Bearer ${this.token}` };
    return (await fetch(this.url + path, { method, headers, body: JSON.stringify(body) })).json();
  },
};

const tools = [
  {
    name: "lookup",
    description: hostile,
    inputSchema: { type: "object", properties: { [hostile]: { description: hostile }, any: true } },
  },
  {
    name: "git_log",
    description: "Shows the commits.",
    inputSchema: {
      type: "object",
      properties: {
        repoPath: { type: "string", examples: ['/a "b"'] },
        count: { type: "integer", minimum: 5 },
        order: { enum: ["new", "old"] },
        filters: { type: "array", items: { properties: { on: { type: "boolean" } }, required: ["on"] } },
        optional: { type: "string" },
      },
      required: ["repoPath", "count", "order", "filters"],
    },
  },
];
const server = writeInHome("server.py", readFileSync(fileURLToPath(new URL("server.py", import.meta.url))));
const mcpServers = {
  hanging: { command: "/bin/sh", args: ["-c", "cat >/dev/null; exit"] },
  working: { command: "/usr/bin/python3", args: [server, JSON.stringify(tools)] },
  broken: { command: "/bin/sh", args: ["-c", 'echo "$0" >&2', hostile] },
};
writeConfig("mcp_config.json", JSON.stringify({ mcpServers }));
// The daemon's own address has a name here, but its port is not allowed.
const network = `allow = ["daemon.test:1"]\nallow_private = ["${HOST}"]\nhosts = { "daemon.test" = "${HOST}" }`;
writeConfig("policies/narrow.toml", `extends = "strict"\n[network]\n${network}\n`);
configure('policies = ["strict", "narrow"]');
await daemon.start();
daemon.newToken("alice");
