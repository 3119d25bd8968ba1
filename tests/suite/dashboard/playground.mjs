// Checks of the playground: its editor, its runs and its results.
import assert from "node:assert/strict";
import {
  code,
  codeIs,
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
  write,
} from "./browser.mjs";
import { daemon, hostile, setting, until } from "./daemon.mjs";

export async function anInstallShowsItsProgressAndADataFrameIsATable() {
  await open("Playground");
  await labelled("Example").selectOption("A table");
  await labelled("Output").evaluate((output) => {
    const note = () => output.dataset.seen += output.textContent;
    new MutationObserver(note).observe(output, { childList: true, subtree: true });
  });
  await submit("Code", "ok");
  has(await labelled("Output").getAttribute("data-seen"), "installing pandas");
  assert.deepEqual(await texts("Result", "th"), ["year", "north", "south"]);
  assert.deepEqual(await texts("Result", "td"), ["2024", "120", "95", "2025", "143", "171"]);
  await inspect("table");
  await page.reload();
}

export async function theExamplesRun() {
  await open("Playground");
  const examples = [
    ["Python", "Statistics", "ok", "Result", "mean3.875"],
    ["Python", "A denial", "error", "Denials", "/var/log"],
    ["Python", "A plot", "ok", "Logs", "plotted 3 curves"],
    ["JavaScript", "A hash", "ok", "Result", "2cf24dba5fb0a30e"],
    ["TypeScript", "Word counts", "ok", "Result", "be2"],
    ["Go", "A factorial", "ok", "Standard output", "265252859812191058636308480000000"],
    ["Shell", "Look around", "ok", "Standard output", "NoNewPrivs:\t1"],
    ["Shell", "Write a file", "ok", "Files written", "visits.txt"],
  ];
  for (const [language, example, outcome, part, text] of examples) {
    await labelled("Language").selectOption(language);
    await labelled("Example").selectOption(example);
    await submit("Code", outcome);
    await holds(part, text);
    if (example !== "A plot") continue;
    assert.ok(
      await page.locator("img.figure").evaluate((image) => image.decode().then(() => image.naturalWidth > 500)),
    );
    if (setting.screenshots) await submit("Code", outcome);
    await inspect("playground");
  }
}

export async function everyLanguageOfTheSchemaIsOffered() {
  const { tools } = await daemon.call("api/v1/tools");
  const names = tools.find(({ name }) => name === "execute_code").inputSchema.properties.language.enum;
  const offered = await labelled("Language").locator("option").evaluateAll((all) => all.map(({ value }) => value));
  assert.deepEqual(new Set(offered), new Set([...names.filter((name) => name !== "node"), "bash"]));
}

export async function aResultKeepsItsOrderItsDigitsAndItsType() {
  await open("Playground");
  await labelled("Language").selectOption("Python");
  await labelled("Example").selectOption("Blank");
  const ranked = "import pandas as pd\npd.Series({2021: 1, 2022: 9, 2023: 5}).sort_values(ascending=False)";
  await run("Python", ranked, "ok");
  assert.deepEqual(await texts("Result", "td"), ["2022", "9", "2023", "5", "2021", "1"]);
  await labelled("Result").locator("summary").press("Enter");
  await shows("Result", '"2022": 9');
  const cases = [
    ["{2: [1], 1: 0}", "object", '{\n  "2": [1],\n  "1": 0\n}'],
    ['"42"', "string", '"42"'],
    ["42", "number", "42"],
    ['""', "string", '""'],
    ["[2 ** 70, 1.0, '\\\\\"-1', False]", "list of 4", '[1180591620717411303424, 1.0, "\\\\\\"-1", false]'],
  ];
  for (const [program, type, text] of cases) {
    await run("Python", program, "ok");
    assert.deepEqual(await texts("Result", ".badge, pre"), [type, text]);
  }
}

export async function aNullThatMayBeInfinityIsExplained() {
  const note = "null also stands for those";
  for (const program of ["[1 / 0]", "1 / 0"]) {
    await run("JavaScript", program, "ok");
    await holds("Output", note);
  }
  await run("Python", "float('inf')", "ok");
  await holds("Output", "null in place of infinity");
  await run("Python", "[1.5]", "ok");
  assert.ok(!(await labelled("Output").textContent()).includes("null"));
}

export async function outputIsOnlyText() {
  const quoted = JSON.stringify(hostile);
  await run("Python", `print(${quoted})\n${quoted}`, "ok");
  for (const part of ["Result", "Logs"]) await holds(part, hostile);
  await run("Python", `{"columns": [${quoted}], "data": [[${quoted}]], "total_rows": 1}`, "ok");
  assert.deepEqual(await texts("Result", "th, td"), [hostile, hostile]);
  const name = hostile.slice(hostile.indexOf("<img"));
  await run("Python", `open("${name}", "w")\nopen("/usr/${name}", "w")`, "error");
  for (const part of ["Error", "Denials", "Files written"]) await holds(part, name);
  await inspect("hostile");
}

export async function aRefusedConnectionShowsItsDenialFirst() {
  await labelled("Policy").selectOption("narrow");
  await run(
    "Python",
    `from urllib.request import urlopen\nurlopen("http://daemon.test:${daemon.port}/health")`,
    "error",
  );
  assert.deepEqual((await texts("Output", "h3")).slice(0, 2), ["Denials", "Error"]);
  await holds("Denials", `daemon.test:${daemon.port}`);
  await inspect("denial");
  await labelled("Policy").selectOption("standard");
}

export async function filesPastTheListAreCounted() {
  await run("Shell", "mkdir many; touch many/{1..150}", "ok");
  assert.equal((await texts("Files written", "li")).length, 100);
  await holds("Files written", "and 50 more");
  await labelled("Policy").selectOption("strict");
  await run("Shell", "ls /workspace", "ok");
  await holds("Output", "printed and returned nothing");
  await labelled("Policy").selectOption("standard");
}

export async function liveOutputIsKeptOnCancel() {
  await labelled("Language").selectOption("Python");
  await write(`import time\nprint(${JSON.stringify(hostile)})\ntime.sleep(600)`);
  await press("Run");
  await shows("Output so far", hostile);
  await inspect("live");
  await press("Cancel");
  await shows("Output", "Cancelled while running.");
  await holds("Output so far", hostile);
  await until(async () => (await daemon.call("api/v1/runs")).runs[0].outcome === "cancelled");
}

export async function theEditorIsAnOrdinaryOne() {
  await open("Playground");
  await labelled("Language").selectOption("Python");
  await write("a\nb");
  await keys("Control+a", "Tab");
  await codeIs("    a\n    b");
  await keys("Shift+Tab", "Control+End", ":", "Enter", "Tab", "c");
  assert.match(await code(), /^a\nb:\n {4,8}c$/);
  await keys("Escape", "Tab");
  assert.equal(await page.evaluate("document.activeElement.ariaLabel"), "Parameters, as JSON");

  // Each program has its own undo history.
  await write("python = 1");
  await keys("Home", "End", "2");
  await codeIs("python = 12");
  await labelled("Language").selectOption("JavaScript");
  const javascript = await code();
  await labelled("Code").press("Control+z");
  assert.equal(await code(), javascript);
  await labelled("Language").selectOption("Python");
  await labelled("Code").press("Control+z");
  await codeIs("python = 1");

  // The caret stays in view, and a large program is not all laid out.
  await write("x = 1234567890 + 1234567890 # 40 bytes.\n".repeat(10_000) + `"${"y".repeat(200)}`);
  await keys("z", "z", '"');
  await until(async () => {
    const caret = await page.locator(".cm-cursor").boundingBox();
    const { x, y, width, height } = await page.locator(".editor").boundingBox();
    return caret && caret.x > x && caret.x < x + width && caret.y > y && caret.y < y + height;
  });
  assert.ok((await texts("Code", ".cm-line")).length < 200);
  await submit("Code", "ok");
  await holds("Result", 'yyzz"');

  await press("Reset");
  await codeIs("");
}

export async function aDraftOutlastsAReload() {
  await labelled("Language").selectOption("TypeScript");
  await labelled("Parameters, as JSON").fill('{"n": 1}');
  await write("// a draft");
  await keys("!");
  await codeIs("// a draft!");
  await page.reload();
  await codeIs("// a draft!");
  assert.equal(await labelled("Language").inputValue(), "typescript");
  assert.equal(await labelled("Parameters, as JSON").inputValue(), '{"n": 1}');
}
