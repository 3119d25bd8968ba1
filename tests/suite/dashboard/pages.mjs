// Checks of the other pages.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import process from "node:process";
import {
  code,
  dialog,
  has,
  holds,
  inspect,
  keys,
  labelled,
  open,
  page,
  press,
  run,
  shows,
  submit,
  texts,
} from "./browser.mjs";
import { daemon, hostile, until, writeInHome } from "./daemon.mjs";

const row = (text) => page.locator("tbody tr", { hasText: text });
const dialogHolds = async (text) => has(await dialog.textContent(), text);

export async function aCsvFileIsUploadedAnalysedAndDownloaded() {
  const name = "sales 100% #é.csv";
  const csv = "\ufeffregion;units;price\r\nnorth;3;1,5\r\nsouth;5;1.000,5\r\n";
  const upload = (text) => page.locator("input[type=file]").setInputFiles(writeInHome(name, text));
  await open("Files");
  await upload("old");
  await page.getByText("Uploaded 1 file.").waitFor();
  await upload(csv);
  await press("Dismiss", dialog);
  await page.getByText(`${name} was not replaced.`).waitFor();
  assert.equal(await page.getByText("Uploaded").count(), 0);
  await upload(csv);
  await press("Replace", dialog);
  await row(name).filter({ hasText: `${Buffer.byteLength(csv)} B` }).waitFor();
  await inspect("files");
  await press(name);
  await dialogHolds("north;3");
  await keys("Escape");

  const [download] = await Promise.all([page.waitForEvent("download"), press("Download", row(name))]);
  // Firefox puts no % in the name of a file.
  assert.equal(download.suggestedFilename().replace("_", "%"), name);
  assert.equal(readFileSync(await download.path(), "utf8"), csv);

  await press("Analyse", row(name));
  await submit("Code", "ok");
  const written = ["region", "units", "price", "north", "3", "1,5", "south", "5", "1.000,5"];
  assert.deepEqual(await texts("First rows", "th, td"), written);
  assert.deepEqual((await texts("Column types", "td")).slice(2), ["units", "int64", "price", "float64"]);
  assert.deepEqual((await texts("Summary", "td")).slice(3, 6), ["mean", "4.0", "501.0"]);
  await inspect("analysis");
}

export async function foldersAreBrowsedAndFilesDeleted() {
  async function goTo(workspace) {
    await labelled("Workspace").press("Control+a");
    await page.keyboard.type(`${workspace}\n`);
  }
  const command = `mkdir -p $'a/caf\\xe9' && cd a/caf* && echo '${hostile}' > page.html`;
  await daemon.call("api/v1/tools/shell", { command, workspace: "other" });
  await open("Files");
  await goTo("other");
  for (const folder of ["a/", "caf%E9/"]) await labelled("Workspace other").locator(`a:text-is("${folder}")`).click();
  await press("page.html");
  await dialogHolds(hostile);
  await inspect("preview");
  await keys("Escape");
  await press("Delete", row("page.html"));
  await press("Delete", dialog);
  await shows("Workspace other", "There are no files here.");
  await goTo("new");
  await shows("Workspace new", "There are no files here.");
}

export async function aSessionIsInspectedAndClosed() {
  await open("Sessions");
  await shows("Live sessions", "There are no sessions.");
  await daemon.call("api/v1/tools/shell", { command: "kept=42; sleep 654 &", session: "dev" });
  await row("dev").waitFor();
  await inspect("sessions");
  await press("dev");
  await press("List processes");
  await shows("Processes", "sleep 654");
  await inspect("session");
  await press("Open in Playground");
  await run("Shell", "echo $kept", "ok");
  await holds("Standard output", "42");
  await labelled("Session").fill("");

  await open("Sessions");
  await press("Close", row("dev"));
  await press("Close session", dialog);
  await shows("Live sessions", "There are no sessions.");
  assert.deepEqual(await daemon.call("api/v1/sessions"), { sessions: [] });
}

export async function theAgentAnswers() {
  await open("Ask");
  await labelled("What to do").fill("Save the primes");
  await submit("What to do", "ok");
  await holds("Summary", hostile);
  await holds("Files written", "primes.csv");
  await inspect("ask");
}

export async function openNewestRun() {
  await open("History");
  await labelled("Runs").locator("tbody button").first().press("Enter");
}

export async function aFailedRunIsReadableInTheHistory() {
  await open("Playground");
  await run("Python", 'open("/usr/mine", "w")', "error");
  await openNewestRun();
  await holds("Denials", "/usr/mine");
  await holds("Error", "Read-only file system");
  await holds("Not kept", "[history]\nkeep_code = true\nkeep_output = true");
  await inspect("record");
  await keys("Escape");

  // Another client's run, of which the page has only the daemon's record.
  await daemon.call("api/v1/tools/shell", { command: "sleep 60", timeout: 0.1 });
  await open("Status");
  await openNewestRun();
  await holds("Error", "It ran out of time.");
  await holds("Denials", "timeout");
  await keys("Escape");
}

export async function theHistoryIsChartedFilteredAndPaged() {
  const all = async () => (await daemon.call("api/v1/runs?limit=500")).runs;
  await daemon.call("api/v1/tools/list_files", {});
  const allRuns = async () => (await all()).filter(({ tool }) => !tool.includes("file"));
  while ((await allRuns()).length < 26) await daemon.call("api/v1/tools/shell", { command: "true" });
  const runs = await allRuns();
  await open("History");
  await press("Refresh");
  await shows("Runs", `1–25 of ${runs.length}`);
  assert.equal(await labelled("Latency").locator("circle").count(), runs.length);
  await holds("Outcomes", `ok${runs.filter(({ outcome }) => outcome === "ok").length}`);
  await inspect("history");
  await press("Older");
  await holds("Runs", "26–");
  await labelled("Outcome").selectOption("timeout");
  assert.equal(await labelled("Runs").locator("tbody tr").count(), 1);
  await labelled("Outcome").selectOption("");
  await labelled("Tool").selectOption("file get");
  await shows("File operations", `of ${(await all()).filter(({ tool }) => tool === "file get").length}`);
}

export async function aHangingServerHoldsUpNoOtherAndAToolOpensReadyToRun() {
  await open("Servers");
  await shows("broken", hostile);
  await shows("working", "2 tools");
  await holds("hanging", "starting");
  await labelled("working").locator("summary", { hasText: "lookup" }).press("Enter");
  await holds("Arguments", `${hostile} any${hostile}`);
  await labelled("Policy").selectOption("strict");
  await page.getByText("This policy reaches no upstream server").waitFor();
  await labelled("Policy").selectOption("standard");

  for (const language of ["Python", "TypeScript"]) {
    await open("Servers");
    await labelled("Find a tool").fill("Git log");
    await labelled("working").locator("summary").press("Enter");
    assert.deepEqual(await texts("working", "summary > code"), ["working__git_log"]);
    if (language === "Python") await inspect("servers");
    await press("Open in Playground", labelled(language));
    await until(async () => (await code()).includes("servers"));
    await submit("Code", "ok");
    const sent = JSON.parse(await labelled("Result").locator("pre").textContent());
    assert.deepEqual(sent, { repoPath: '/a "b"', count: 5, order: "new", filters: [{ on: false }] });
  }
}

export async function theApiPagesCommandsWork() {
  await open("API");
  const { paths } = await daemon.call("openapi.json");
  const routes = Object.entries(paths).flatMap(([path, methods]) => Object.keys(methods).map(() => path));
  assert.deepEqual((await page.locator("summary > code").allTextContents()).sort(), routes.sort());
  async function curl(path) {
    const entry = page.locator(`details:has(summary > code:text-is("${path}"))`);
    await entry.locator("summary").press("Enter");
    const command = await entry.locator("pre").textContent();
    const env = { PATH: process.env.PATH, SANDBOXD_TOKEN: daemon.token };
    return JSON.parse(execFileSync("sh", ["-c", command], { env, stdio: "pipe" }));
  }
  assert.ok((await curl("/mcp")).result.tools.some(({ name }) => name === "run_python"));
  await inspect("api");
  assert.equal((await curl("/api/v1/tools/run_python")).result, 42);
}
