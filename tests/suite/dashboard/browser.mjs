// One browser for all the checks, and what a person does in it.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import { HOST, PATIENCE, setting, until } from "./daemon.mjs";

const { chromium, firefox } = createRequire(import.meta.url)(setting.playwright);
const executablePath = process.env.PATH.split(":").map((folder) => `${folder}/${setting.browser}`).find(existsSync);
assert.ok(executablePath, `${setting.browser} is not installed`);

// Without it, a browser cannot open a file whose name is not ASCII.
process.env.LC_ALL = "C.UTF-8";

// Neither can look up a name. `moz-firefox` drives an ordinary Firefox, by WebDriver BiDi.
export const browser = setting.browser.startsWith("firefox")
  ? await firefox.launch({
    executablePath,
    channel: "moz-firefox",
    firefoxUserPrefs: {
      "network.dns.disabled": true,
      "network.proxy.type": 0,
      "browser.download.alwaysOpenPanel": false,
    },
  })
  : await chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--no-proxy-server", `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${HOST}`],
  });

const DESKTOP = { width: 1280, height: 800 };
export const page = await browser.newPage({ viewport: DESKTOP });
page.setDefaultTimeout(PATIENCE);

export const requested = [];
export const faults = [];
page.on("request", (request) => requested.push(request.url()));
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.text().startsWith("breach") && faults.push(message.text()));
await page.addInitScript(() =>
  addEventListener("securitypolicyviolation", (event) => console.log(`breach of ${event.violatedDirective}`), true)
);

export const labelled = (name) => page.locator(`[aria-label="${name}"]`);
export const press = (name, within = page) => within.locator(`button:text-is("${name}")`).click();
export const has = (text, part) => assert.ok(text.includes(part), `expected ${part} in:\n${text}`);
export const holds = async (name, part) => has(await labelled(name).textContent(), part);
export const shows = (name, text) => labelled(name).filter({ hasText: text }).waitFor();
export const texts = (name, selector) => labelled(name).locator(selector).allTextContents();
export const dialog = page.locator("dialog");

export async function keys(...names) {
  for (const name of names) await page.keyboard.press(name);
}

export async function open(title) {
  await page.locator(`nav a:text-is("${title}")`).press("Enter");
  await page.locator(`h1:text-is("${title}")`).waitFor();
}

/** Nothing on the page has become an element, and it fits a phone. */
export async function inspect(name) {
  assert.equal(await page.locator("main script, main img:not(.figure, .cm-widgetBuffer)").count(), 0);
  assert.equal(await page.evaluate("window.hacked"), undefined);
  const save = async (look) =>
    setting.screenshots &&
    await page.screenshot({ path: `${setting.screenshots}/${name}-${look}.png`, fullPage: true });
  if (setting.screenshots) {
    await save("light");
    await page.emulateMedia({ colorScheme: "dark" });
    await save("dark");
    await page.emulateMedia({ colorScheme: "light" });
  }
  await page.setViewportSize({ width: 360, height: 740 });
  await save("phone");
  assert.equal(await page.evaluate("document.documentElement.scrollWidth <= innerWidth && innerWidth"), 360, name);
  await page.setViewportSize(DESKTOP);
}

export async function signIn(text) {
  await labelled("Token").fill(text);
  await keys("Enter");
}

/** Submits the form that holds the field, and waits for the outcome. */
export async function submit(field, outcome) {
  await labelled(field).press("Control+Enter");
  await page.locator('button.primary[aria-disabled="false"]').waitFor();
  const shown = await page.locator("[role=status] .badge").allTextContents();
  assert.deepEqual(shown, [outcome], await labelled("Output").textContent());
}

/** Of a short program, since the editor draws only the lines in view. */
export const code = async () => (await texts("Code", ".cm-line")).join("\n");
export const codeIs = (text) => until(async () => await code() === text);

/** Pastes over all that is in the editor. */
export async function write(text) {
  await labelled("Code").press("Control+a");
  await labelled("Code").evaluate((editor, text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text/plain", text);
    // Firefox empties the data that a script gives to a ClipboardEvent.
    editor.dispatchEvent(Object.assign(new Event("paste", { bubbles: true, cancelable: true }), { clipboardData }));
  }, text);
}

export async function run(language, text, outcome) {
  await labelled("Language").selectOption(language);
  await write(text);
  await submit("Code", outcome);
}
