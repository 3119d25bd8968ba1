// Signing in and out, and moving between the pages.

/** @import { Status } from "./api.js" */
import { REFUSED, request, token } from "./api.js";
import { ask } from "./ask.js";
import { button, empty, failure, field, fill, h, stack } from "./dom.js";
import { history } from "./history.js";
import { overview } from "./overview.js";
import { playground } from "./playground.js";
import { reference } from "./reference.js";
import { servers } from "./servers.js";

/**
 * One that is `kept` is made once, so that what was typed in it survives a look at another.
 * @type {{ title: string, make: (status: Status) => HTMLElement | Promise<HTMLElement>, kept?: boolean }[]}
 */
const PAGES = [
  { title: "Status", make: overview },
  { title: "Playground", make: playground, kept: true },
  { title: "Ask", make: ask, kept: true },
  { title: "History", make: history },
  { title: "Servers", make: servers },
  { title: "API", make: reference },
];

const [nav, account, main] = ["nav", ".account", "main"].map((
  selector,
) => /** @type {HTMLElement} */ (document.querySelector(selector)));

/** @type {{ status: Status, kept: Map<string, HTMLElement> } | undefined} */
let session;

/** Counts what was put on the screen, so that a slow page cannot replace a later one. */
let turn = 0;

/** @param {string} title */
const anchor = (title) => `#${title.toLowerCase()}`;

async function show() {
  if (!session) return;
  const { status, kept } = session;
  const { title, ...page } = PAGES.find(({ title }) => anchor(title) === location.hash) ?? PAGES[0];
  const mine = ++turn;
  document.title = `${title} · sandboxd`;
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.hash === anchor(title) ? "page" : null;
  fill(main, empty("Loading…"));
  try {
    const content = kept.get(title) ?? await page.make(status);
    if (page.kept) kept.set(title, content);
    if (turn === mine) fill(main, content);
  } catch (error) {
    if (turn === mine) fill(main, stack(failure(error), h("div", {}, button("Try again", show))));
  }
}

async function enter() {
  fill(main, empty("Signing in…"));
  try {
    session = { status: await request("api/v1/status"), kept: new Map() };
  } catch (error) {
    return signIn(error);
  }
  fill(nav, ...PAGES.map(({ title }) => h("a", { href: anchor(title) }, title)));
  fill(account, h("span", "muted", session.status.caller), button("Sign out", signOut));
  await show();
}

/** Loading the page anew also ends the calls under way. */
function signOut() {
  token.forget();
  location.reload();
}

/** @param {unknown} [error] */
function signIn(error) {
  token.forget();
  [session, turn, document.title] = [undefined, turn + 1, "Sign in · sandboxd"];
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

addEventListener(REFUSED, () => session && signIn("The token has been revoked."));
addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  show();
});
if (token.get()) enter();
else signIn();
