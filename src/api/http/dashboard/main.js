// Signing in and out, and moving between the pages.

/** @import { Status } from "./api.js" */
import { REFUSED, token } from "./api.js";
import { ask } from "./ask.js";
import { button, empty, failure, field, fill, h, stack } from "./dom.js";
import { forgetDrafts } from "./drafts.js";
import { files } from "./files.js";
import { history } from "./history.js";
import { overview } from "./overview.js";
import { playground } from "./playground.js";
import { reference } from "./reference.js";
import { servers } from "./servers.js";
import { sessions } from "./sessions.js";
import { forgetStatus, refreshStatus, watchStatus } from "./status.js";

/**
 * What a page is made from.
 * @typedef {object} Visit
 * @property {Status} status
 * @property {URLSearchParams} query What follows its name in the URL's fragment.
 * @property {AbortSignal} signal Aborts when the page is thrown away.
 */

/**
 * One that is `kept` is made once, so that its call goes on during a look at another.
 * @type {{ title: string, make: (visit: Visit) => HTMLElement | Promise<HTMLElement>, kept?: boolean }[]}
 */
const PAGES = [
  { title: "Status", make: overview },
  { title: "Playground", make: playground, kept: true },
  { title: "Files", make: files },
  { title: "Sessions", make: sessions },
  { title: "Ask", make: ask, kept: true },
  { title: "History", make: history },
  { title: "Servers", make: servers },
  { title: "API", make: reference },
];

const [nav, account, main] = ["nav", ".account", "main"].map((
  selector,
) => /** @type {HTMLElement} */ (document.querySelector(selector)));

/** Aborts when the token is refused. */
let signedIn = new AbortController();

/** Aborts when something else is put on the screen, so that a slow page cannot replace a later one. */
let showing = new AbortController();

/** @type {Status | undefined} */
let status;

/** @type {Map<string, HTMLElement | Promise<HTMLElement>>} */
const kept = new Map();

/** @param {string} title */
const anchor = (title) => `#${title.toLowerCase()}`;

async function show() {
  if (!status) return;
  const [name, query] = location.hash.split("?");
  const { title, ...page } = PAGES.find(({ title }) => anchor(title) === name) ?? PAGES[0];
  showing.abort();
  showing = new AbortController();
  const { signal } = showing;
  document.title = `${title} · sandboxd`;
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.hash === anchor(title) ? "page" : null;
  fill(main, empty("Loading…"));
  try {
    const visit = { status, query: new URLSearchParams(query), signal: page.kept ? signedIn.signal : signal };
    const making = kept.get(title) ?? page.make(visit);
    if (page.kept) kept.set(title, making);
    const content = await making;
    if (!signal.aborted) fill(main, content);
  } catch (error) {
    kept.delete(title);
    if (!signal.aborted) fill(main, stack(failure(error), h("div", {}, button("Try again", show))));
  }
}

/** Waits for the daemon if it is away. Only its refusal ends a sign-in. */
function enter() {
  fill(main, empty("Signing in…"));
  watchStatus((latest) => {
    const isFirst = !status;
    status = latest;
    if (!isFirst) return;
    fill(nav, ...PAGES.map(({ title }) => h("a", { href: anchor(title) }, title)));
    fill(account, h("span", "muted", status.caller), button("Sign out", signOut));
    show();
  }, signedIn.signal);
  refreshStatus();
}

/** Loading the page anew also ends the calls under way. */
function signOut() {
  token.forget();
  forgetDrafts();
  location.reload();
}

/** @param {unknown} [error] */
function signIn(error) {
  token.forget();
  forgetStatus();
  showing.abort();
  signedIn.abort();
  signedIn = new AbortController();
  status = undefined;
  kept.clear();
  document.title = "Sign in · sandboxd";
  [nav, account].forEach((part) => fill(part));
  // It has no name, so no submission could put it in a URL.
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const form = h(
    "form",
    "stack",
    h("h1", {}, "Sign in"),
    h(
      "p",
      "muted",
      "The first token is in ",
      h("code", {}, "http-token"),
      " in the state folder; the daemon prints its path when it starts. ",
      h("code", {}, "sandboxctl token create NAME"),
      " makes another.",
    ),
    field("Token", input),
    error !== undefined && failure(error),
    h("button", "primary", "Sign in"),
    h("p", "muted", "The token is kept in this tab only."),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    enter();
  });
  fill(main, h("div", "card sign-in", form));
  input.focus();
}

addEventListener(REFUSED, () => {
  const revoked = "The token has been revoked. Your drafts are kept in this tab: sign in with another to go on.";
  signIn(status ? revoked : "The token is unknown, or has been revoked.");
});
addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  show();
  if (status) refreshStatus();
});
if (token.get()) enter();
else signIn();
