// Uses the dashboard in Chromium as a person would. Its setting comes as JSON on standard input.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";

const { url, token, hostile, revoke, playwright, screenshots } = JSON.parse(readFileSync(0, "utf8"));
const browser = await createRequire(import.meta.url)(playwright).chromium.launch({
  executablePath: process.env.PATH.split(":").map((folder) => `${folder}/chromium`).find(existsSync),
  args: ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const DESKTOP = { width: 1280, height: 800 };
const page = await browser.newPage({ viewport: DESKTOP });
const PATIENCE = 120_000;
page.setDefaultTimeout(PATIENCE);

const [requested, faults] = [[], []];
page.on("request", (request) => requested.push(request.url()));
page.on("pageerror", (error) => faults.push(error.message));
// The browser reports each breach of the content security policy here.
page.on("console", (message) => {
  if (message.type() === "error" && !message.text().includes("status of 401")) faults.push(message.text());
});

const labelled = (name) => page.locator(`[aria-label="${name}"]`);
const press = (name) => page.locator(`button:text-is("${name}")`).click();
const has = (text, part) => assert.ok(text.includes(part), `expected ${part} in:\n${text}`);
const holds = async (name, part) => has(await labelled(name).textContent(), part);
const api = async (path, method) =>
  (await fetch(url + path, { method, headers: { authorization: `Bearer ${token}` } })).json();

async function until(isSo) {
  for (const end = Date.now() + PATIENCE; !await isSo(); await new Promise((done) => setTimeout(done, 20))) {
    assert.ok(Date.now() < end, `gave up waiting: ${isSo}`);
  }
}

async function open(title) {
  await page.locator(`nav a:text-is("${title}")`).press("Enter");
  await page.locator(`h1:text-is("${title}")`).waitFor();
}

/** Nothing on the page has become an element, and it fits a phone. */
async function inspect(name) {
  assert.equal(await page.locator("main script, main img:not(.figure)").count(), 0);
  const save = async (look) =>
    screenshots && await page.screenshot({ path: `${screenshots}/${name}-${look}.png`, fullPage: true });
  await save("light");
  await page.emulateMedia({ colorScheme: "dark" });
  await save("dark");
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 360, height: 740 });
  await save("phone");
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360, name);
  await page.setViewportSize(DESKTOP);
}

async function signIn(text) {
  await labelled("Token").fill(text);
  await page.keyboard.press("Enter");
}

/** Submits the form that holds the field, and waits for the outcome. */
async function submit(field, outcome) {
  await labelled(field).press("Control+Enter");
  await page.locator('button.primary[aria-disabled="false"]').waitFor();
  const shown = await page.locator("[role=status] .badge").allTextContents();
  assert.deepEqual(shown, [outcome], await labelled("Output").textContent());
}

async function run(language, code, outcome) {
  await labelled("Language").selectOption(language);
  await labelled("Code").fill(code);
  await submit("Code", outcome);
}

await page.goto(url);
await signIn("wrong");
has(await page.locator("[role=alert]").textContent(), "the token is unknown");
await inspect("sign-in");
await signIn(` ${token} `);
await labelled("Enforced layers").waitFor();
await page.reload();
await holds("Enforced layers", "seccompenforced");
await holds("Runtimes", "pythonready");
await inspect("status");

await open("Playground");
const examples = [
  ["Python", "Statistics", "ok", "Result", '"mean": 3.875'],
  ["Python", "A denial", "error", "Denials", "/var/log"],
  ["Python", "A plot", "ok", "Logs", "plotted 3 curves"],
  ["JavaScript", "A hash", "ok", "Result", "2cf24dba5fb0a30e"],
  ["TypeScript", "Word counts", "ok", "Result", '"be": 2'],
  ["Go", "A factorial", "ok", "Standard output", "265252859812191058636308480000000"],
  ["Shell", "Look around", "ok", "Standard output", "NoNewPrivs:\t1"],
  ["Shell", "Write a file", "ok", "Files written", "visits.txt"],
];
for (const [language, example, outcome, part, text] of examples) {
  await labelled("Language").selectOption(language);
  await labelled("Example").selectOption(example);
  await submit("Code", outcome);
  await holds(part, text);
  if (example === "A denial") await inspect("denial");
  if (example !== "A plot") continue;
  assert.equal(
    await page.locator("img.figure").evaluate((image) => image.decode().then(() => image.naturalWidth > 500)),
    true,
  );
  await submit("Code", outcome);
  await inspect("playground");
}

await labelled("Policy").selectOption("strict");
await run("Shell", "ls /workspace", "ok");
await holds("Output", "printed and returned nothing");
await labelled("Policy").selectOption("standard");
await run("Python", "2 ** 70", "ok");
await holds("Result", "1180591620717411303424");

const quoted = JSON.stringify(hostile);
await run("Python", `print(${quoted})\n${quoted}`, "ok");
for (const part of ["Result", "Logs"]) await holds(part, hostile);
const name = hostile.slice(hostile.indexOf("<img"));
await run("Python", `open("${name}", "w")\nopen("/usr/${name}", "w")`, "error");
for (const part of ["Error", "Denials", "Files written"]) await holds(part, name);
await inspect("hostile");

// Tab indents, Enter keeps the indentation, and Escape lets Tab leave.
await labelled("Code").fill("");
for (const key of ["Tab", "a", "Enter", "b", "Escape", "Tab"]) await page.keyboard.press(key);
assert.equal(await labelled("Code").inputValue(), "    a\n    b");
assert.equal(await page.evaluate("document.activeElement.ariaLabel"), "Parameters, as JSON");

// The text area never scrolls by itself, which would part it from its coloured copy.
await labelled("Code").fill("x\n".repeat(40) + "y".repeat(200));
await page.keyboard.type("zzzz");
await until(() => page.locator(".editor").evaluate((editor) => editor.scrollLeft > 0 && editor.scrollTop > 0));
assert.deepEqual(await labelled("Code").evaluate((area) => [area.scrollLeft, area.scrollTop]), [0, 0]);

await labelled("Code").fill("import time\ntime.sleep(600)");
await press("Run");
await until(async () => (await api("api/v1/status")).running.length === 1);
await press("Cancel");
await until(async () => (await api("api/v1/runs")).runs[0].outcome === "cancelled");

await open("Ask");
await labelled("What to do").fill("Save the primes");
await submit("What to do", "ok");
await holds("Summary", hostile);
await holds("Files written", "primes.csv");
await inspect("ask");

await open("History");
const { runs } = await api("api/v1/runs");
assert.equal(runs.length, examples.length + 8);
assert.equal(await labelled("Latency").locator("circle").count(), runs.length);
assert.equal(await labelled("Outcomes").locator(".stack").first().textContent(), "ok13error2cancelled1");
await inspect("history");
for (let count = runs.length; count < 26; count++) await api("api/v1/tools/list_files", "POST");
await press("Refresh");
await press("Older");
await holds("Runs", "26–26 of 26");
await labelled("Outcome").selectOption("error");
assert.equal(await labelled("Runs").locator("tbody tr").count(), 2);
await labelled("Runs").locator("tbody button").first().press("Enter");
has(await page.locator("dialog").textContent(), name);
await inspect("record");
await page.keyboard.press("Escape");

await open("Servers");
await holds("broken", hostile);
await labelled("hostile").locator("summary").press("Enter");
await holds("Arguments", `${hostile} any${hostile}`);
await inspect("servers");
await labelled("Policy").selectOption("strict");
await page.getByText("This policy reaches no upstream server").waitFor();

await open("API");
const { paths } = await api("openapi.json");
const routes = Object.entries(paths).flatMap(([path, methods]) => Object.keys(methods).map(() => path));
assert.deepEqual((await page.locator("summary > code").allTextContents()).sort(), routes.sort());
await page.locator('summary:has(code:text-is("/api/v1/agent"))').press("Enter");
await holds("Reply 200, as application/json", "metrics.tokens_used");
await inspect("api");

await open("Playground");
has(await labelled("Code").inputValue(), "time.sleep(600)");
assert.equal(await page.evaluate("window.hacked"), undefined);
assert.deepEqual(faults, []);
const isOurs = (address) => address.startsWith(url) && !address.includes("canary") && !address.includes(token);
assert.deepEqual(requested.filter((address) => !isOurs(address) && !address.startsWith("data:image/png")), []);

// The control: the policy is in force, and a breach would have been seen.
await assert.rejects(page.evaluate("document.body.innerHTML = '<b>'"), /TrustedHTML/);
await until(() => faults.length > 0);

const stored = () => page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length");
await press("Sign out");
await labelled("Token").waitFor();
assert.equal(await stored(), 0);
await signIn(token);
await labelled("Code").waitFor();
execFileSync(revoke[0], revoke.slice(1));
await page.locator('nav a:text-is("History")').click();
await page.getByText("The token has been revoked.").waitFor();
assert.equal(await stored(), 0);

await browser.close();
console.log("visited");
