// Checks of signing in, and of a daemon that changes under an open page.
import assert from "node:assert/strict";
import {
  codeIs,
  faults,
  has,
  holds,
  inspect,
  keys,
  labelled,
  open,
  page,
  press,
  requested,
  shows,
  signIn,
  submit,
  write,
} from "./browser.mjs";
import { configure, ctl, daemon, until, writeConfig } from "./daemon.mjs";
import { openNewestRun } from "./pages.mjs";

export async function aTokenSignsIn() {
  await page.goto(daemon.url);
  await signIn("wrong");
  has(await page.locator("main [role=alert]").textContent(), "The token is unknown");
  await inspect("sign-in");
  await signIn(` ${daemon.token} `);
  await labelled("Enforced layers").waitFor();
  await page.reload();
  await shows("Enforced layers", "seccompenforced");
  await holds("Runtimes", "pythonready");
  await inspect("status");
  assert.deepEqual(requested.filter((address) => address.includes("codemirror")), []);
}

export async function theStatusFollowsARun() {
  await open("Status");
  const running = daemon.call("api/v1/tools/shell", { command: "until rm go; do sleep 0.05; done 2>/dev/null" });
  await shows("Under way", "token-alice");
  await daemon.call("api/v1/tools/write_file", { path: "go", content: "" });
  await running;
  await shows("Under way", "Nothing is running.");
}

export async function aRestartSignsNobodyOutAndItsSettingsAreShown() {
  await open("Playground");
  await labelled("Policy").selectOption("narrow");
  await open("Status");
  await daemon.stop();
  await page.locator(".outage", { hasText: "The daemon does not answer." }).waitFor();
  await inspect("outage");
  writeConfig("policies/fresh.toml", 'extends = "strict"\n');
  configure('policies = ["fresh"]\nhistory = { keep_code = true, keep_output = true }');
  await daemon.start();
  await shows("Your policies", "fresh");
  assert.ok(await page.locator(".outage").isHidden());
  await open("Playground");
  assert.equal(await labelled("Policy").locator(":checked").textContent(), "narrow (no longer offered)");
  await labelled("Policy").selectOption("fresh");
  await labelled("Language").selectOption("Python");
  await write("6 * 7");
  await submit("Code", "ok");

  await daemon.call("api/v1/tools/run_python", { code: "print('before')\n1 / 0" });
  await openNewestRun();
  await holds("Error", "ZeroDivisionError");
  await holds("Logs", "before");
  await holds("Code", "1 / 0");
  assert.equal(await labelled("Not kept").count(), 0);
  await keys("Escape");
}

export async function aSignInWaitsForADaemonThatIsAway() {
  await page.route("**/api/v1/status", (route) => route.fulfill({ status: 502, body: "Bad Gateway" }));
  await page.reload();
  await page.locator(".outage", { hasText: "502" }).waitFor();
  await page.unroute("**/api/v1/status");
  await open("Playground");
}

export async function aDraftOutlastsItsTokenButNotSigningOut() {
  const { token } = daemon;
  await write("# unsent");
  ctl("token", "revoke", "alice");
  await page.getByText("The token has been revoked.").waitFor();
  assert.ok(!(await page.evaluate("JSON.stringify(sessionStorage)")).includes(token));
  daemon.newToken("bob");
  await signIn(daemon.token);
  await codeIs("# unsent");
  await press("Sign out");
  await labelled("Token").waitFor();
  assert.equal(await page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length"), 0);
  assert.ok(![daemon.log, ...requested].some((text) => text.includes(token)));
}

export async function nothingRanOrCameFromElsewhere() {
  assert.deepEqual(faults, []);
  const isOurs = (address) => address.startsWith(daemon.url) && !address.endsWith("/canary");
  assert.deepEqual(requested.filter((address) => !isOurs(address) && !address.startsWith("data:image/png")), []);
  // The control: the policy is in force, and a breach would have been seen.
  await assert.rejects(page.evaluate("document.body.innerHTML = '<b>'"), /TrustedHTML|Sink type mismatch/);
  await until(() => faults.length > 0);
}
