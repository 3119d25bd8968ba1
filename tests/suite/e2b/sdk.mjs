// Drives a daemon through E2B's JavaScript SDKs. The argument is the folder that they are installed in.

import assert from "node:assert/strict";
import dns from "node:dns";
import { createRequire } from "node:module";
import process from "node:process";

// Without it the SDKs could call E2B's own service.
assert.match(process.env.E2B_DOMAIN, /localhost(:\d+)?$/);
// In place of a wildcard in DNS.
const lookup = dns.lookup;
dns.lookup = (_name, ...rest) => lookup("127.0.0.1", ...rest);
const { Sandbox } = createRequire(`${process.argv[2]}/`)("@e2b/code-interpreter");

const box = await Sandbox.create({ envs: { A: "b" }, metadata: { from: "node" } });
const { commands, files, pty } = box;
assert.equal((await commands.run("echo $A $PWD")).stdout, "b /home/user\n");
await assert.rejects(commands.run("exit 3"), { exitCode: 3 });
await assert.rejects(commands.run("sleep 600", { timeoutMs: 300 }), { name: "TimeoutError" });

const cat = await commands.run("cat", { background: true, stdin: true });
await commands.sendStdin(cat.pid, "é");
await commands.closeStdin(cat.pid);
assert.equal((await cat.wait()).stdout, "é");

let shown = "";
const terminal = await pty.create({
  cols: 90,
  rows: 20,
  onData: (bytes) => shown += new TextDecoder().decode(bytes),
});
await pty.sendInput(terminal.pid, new TextEncoder().encode("stty size; exit\n"));
await terminal.wait();
assert.match(shown, /20 90/);

let onEvent;
const event = new Promise((resolve) => onEvent = resolve);
const watch = await files.watchDir(".", onEvent);
await files.write([{ path: "d/a.txt", data: "one" }, { path: "d/b.txt", data: new Blob(["two"]) }]);
assert.deepEqual([(await event).type, (await event).name], ["create", "d"]);
await watch.stop();
assert.equal(await files.read("d/b.txt"), "two");
assert.deepEqual((await files.list("d")).map(({ name, size }) => [name, size]), [["a.txt", 3], ["b.txt", 3]]);
await assert.rejects(files.read("absent"), { name: /NotFoundError/ });
assert.equal(await (await fetch(await box.downloadUrl("d/a.txt"))).text(), "one");

const context = await box.createCodeContext({ language: "javascript" });
await box.runCode("const n = 6; function main() { throw new RangeError('no') }", { context });
const ran = await box.runCode("console.error('e'); ({ n })", { context });
assert.deepEqual([ran.logs.stderr, ran.results[0].json], [["e\n"], { n: 6 }]);
const { error } = await box.runCode("main()", { context });
assert.deepEqual([error.name, error.value], ["RangeError", "no"]);
assert.equal((await box.runCode("6 * 7")).text, "42");

await box.pause();
const [listed] = await Sandbox.list({ query: { metadata: { from: "node" } } }).nextItems();
assert.deepEqual([listed.sandboxId, listed.state, await box.isRunning()], [box.sandboxId, "paused", false]);
assert.equal(await (await Sandbox.connect(box.sandboxId)).files.exists("d"), true);
await assert.rejects(box.createSnapshot(), /not supported by sandboxd/);

const sleeper = await commands.run("sleep 600", { background: true });
await box.kill();
await assert.rejects(sleeper.wait(), /killed or reached its end of life/);
assert.equal(await box.isRunning(), false);
console.log("passed");
