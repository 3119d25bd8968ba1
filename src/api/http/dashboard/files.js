// A workspace's files: browse, upload, view, download and delete.

/** @import { Place } from "./workspace.js" */
import { ApiError, request, send } from "./api.js";
import {
  block,
  button,
  card,
  confirmed,
  dialog,
  empty,
  failure,
  field,
  fill,
  h,
  heading,
  marked,
  notice,
  stack,
  table,
} from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { count, size } from "./format.js";
import { policyPicker, workspacePicker } from "./pickers.js";
import { openInPlayground } from "./playground.js";
import { downloader } from "./result.js";
import { fileRoute, filesPage, pathIn, withoutScheme, workspaceNames } from "./workspace.js";

/** @typedef {{ path: string, type: string, size?: number }} Entry */

const MAX_TEXT_BYTES = 64 << 10;
const MAX_PICTURE_BYTES = 8 << 20;

/** @param {string} path */
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @type {(place: Place, entry: Entry) => Promise<HTMLElement[]>} */
async function preview(place, { path, size: bytes = 0 }) {
  if (!bytes) return [empty("The file is empty.")];
  const mayBePicture = /\.(png|jpe?g|gif|webp)$/i.test(path) && bytes <= MAX_PICTURE_BYTES;
  const headers = { range: `bytes=0-${(mayBePicture ? MAX_PICTURE_BYTES : MAX_TEXT_BYTES) - 1}` };
  const content = await (await send(fileRoute(place, path), { query: { policy: place.policy }, headers })).blob();
  if (mayBePicture && content.type.startsWith("image/")) {
    const reader = new FileReader();
    reader.readAsDataURL(content);
    await new Promise((resolve) => reader.addEventListener("loadend", resolve));
    return [h("img", { class: "figure", alt: baseName(path), src: String(reader.result) })];
  }
  const text = await content.slice(0, MAX_TEXT_BYTES).text();
  if (text.includes("\0")) return [empty("This is not text. Download it to open it.")];
  const cut = bytes > MAX_TEXT_BYTES ? [h("p", "muted", `The first ${size(MAX_TEXT_BYTES)} of ${size(bytes)}.`)] : [];
  return [block(text), ...cut];
}

/** @type {(place: Place, path: string) => void} */
function analyse(place, path) {
  const code = `import pandas as pd

path = ${JSON.stringify(path)}
with open(path, errors="replace") as file:
    separator = max(";\\t,", key=file.readline().count)
options = {"sep": separator, "encoding_errors": "replace"}
data = pd.read_csv(path, **options)
as_written = pd.read_csv(path, nrows=10, dtype=str, keep_default_na=False, **options)

# Decimal commas, as in 1,5 and 1.234,5. Unless the separator is ";", 1,234 is more likely a thousand.
comma = "," if separator == ";" else r",(?!\\d{3}$)"
for name in data.select_dtypes(exclude="number"):
    text = data[name].dropna().astype(str).str.strip()
    if text.str.fullmatch(r"[-+]?(\\d+|\\d{1,3}(\\.\\d{3})+)(,\\d+)?").all() and text.str.contains(comma).any():
        data[name] = text.str.replace(".", "", regex=False).str.replace(",", ".").astype(float)

{"First rows": as_written, "Column types": data.dtypes.astype(str), "Summary": data.describe()}
`;
  openInPlayground({ ...place, program: { language: "python", title: `Analyse ${path}`, code } });
}

/** @type {(place: Place, folder: string) => HTMLElement} */
function breadcrumbs(place, folder) {
  const names = withoutScheme(folder).split("/").filter(Boolean);
  const scheme = folder.slice(0, folder.length - withoutScheme(folder).length);
  const links = names.flatMap((name, at) => [
    " / ",
    h("a", { href: filesPage(place, scheme + names.slice(0, at + 1).join("/")) }, name),
  ]);
  return h("p", {}, h("a", { href: filesPage(place) }, "/workspace"), ...links);
}

/** @param {import("./main.js").Visit} visit */
export async function files({ status, query, signal }) {
  const folder = query.get("folder") ?? "";
  const name = query.get("workspace") || String(loadDraft("files-workspace") ?? "default");
  const workspace = workspacePicker("files");
  const { policy } = policyPicker("files", signal);
  const chooser = h("input", { type: "file", multiple: true, hidden: true });
  const message = h("div", { class: "stack tight", "aria-live": "polite", hidden: true });
  const listing = h("div", "files");
  const place = () => ({ workspace: name, policy: policy.value });
  /** @type {Entry[]} */
  let entries = [];
  let isMade = false;

  /** @param {HTMLElement[]} lines */
  const say = (...lines) => fill(message, ...lines).hidden = !lines.length;

  /** @param {Entry} entry */
  async function view(entry) {
    const content = await preview(place(), entry).catch((error) => [failure(error)]);
    dialog(baseName(entry.path), ...content);
  }

  /** @param {Entry} entry */
  async function remove({ path, type }) {
    const what = type === "directory" ? `the folder ${path}, with all that is in it` : path;
    if (!await confirmed("Delete?", `This deletes ${what}. It cannot be undone.`, "Delete")) return;
    const query = { policy: policy.value, recursive: String(type === "directory") };
    await send(fileRoute(place(), path), { method: "DELETE", query }).then(() => say(), (error) => say(failure(error)));
    await list();
  }

  /** @param {Entry} entry */
  function row(entry) {
    const { path, type } = entry;
    const isFile = type === "file";
    const link = type === "directory"
      ? h("a", { href: filesPage(place(), path) }, `${baseName(path)}/`)
      : isFile && button(baseName(path), () => view(entry), "link");
    const actions = [
      isFile && /\.[ct]sv$/i.test(path) && button("Analyse", () => analyse(place(), path), "link"),
      isFile && downloader("Download", place(), path),
      button("Delete", () => remove(entry), "link"),
    ];
    const kind = isFile ? size(entry.size ?? 0) : type.replace("directory", "folder");
    return [link || baseName(path), h("span", "muted number", kind), h("div", "row", ...actions)];
  }

  /** @param {string} [cursor] Of a further page. */
  async function list(cursor) {
    const none = "There are no files here. Upload some, or drop them on this page.";
    try {
      // A workspace is made by its first file. Listing it before that would put a failure in the history.
      isMade ||= Boolean(folder) || (await workspaceNames()).includes(name);
      /** @type {{ entries: Entry[], next_cursor?: string }} */
      const page = isMade
        ? await request(fileRoute(place(), folder), { query: { policy: policy.value, cursor } })
        : { entries: [] };
      entries = [...cursor ? entries : [], ...page.entries];
      entries.sort((a, b) => Number(b.type === "directory") - Number(a.type === "directory"));
      const more = page.next_cursor && stack(h("div", {}, button("Show more", () => list(page.next_cursor))));
      fill(listing, entries.length ? table(["Name", "Size", "Actions"], entries.map(row)) : empty(none), more);
    } catch (error) {
      fill(listing, stack(failure(error)));
    }
  }

  /**
   * False if a file of that name is to stay.
   * @type {(file: File, exists: boolean) => Promise<boolean>}
   */
  async function put(file, exists) {
    if (exists && !await confirmed("Replace?", `There is already a file named ${file.name}.`, "Replace")) return false;
    /** @type {Record<string, string>} */
    const headers = exists ? {} : { "if-none-match": "*" };
    const options = { method: "PUT", body: file, query: { policy: policy.value }, headers };
    try {
      await send(fileRoute(place(), pathIn(folder, file.name)), options);
      return true;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 412 && !exists) return put(file, true);
      // A browser may not report a reply that comes before it has sent the whole body.
      throw error.status
        ? error
        : new Error("It may be a folder or too large for the workspace, or the daemon is away.");
    }
  }

  /** @param {File[]} chosen */
  async function upload(chosen) {
    const failures = [];
    const kept = [];
    let done = 0;
    for (const file of chosen) {
      say(notice("info", `Uploading ${file.name} (${size(file.size)})…`), ...failures);
      try {
        if (await put(file, entries.some(({ path }) => baseName(path) === file.name))) done++;
        else kept.push(notice("plain", `${file.name} was not replaced.`));
      } catch (error) {
        failures.push(failure(`${file.name} was not uploaded. ${/** @type {Error} */ (error).message}`));
      }
    }
    await list();
    const uploaded = done ? [notice("good", `Uploaded ${count(done, "file")}.`)] : [];
    say(...uploaded, ...kept, ...failures);
  }

  const controls = [workspace.element, field("Policy", policy), button("Refresh", () => list())];
  const command = `sandboxctl workspace cp --caller ${status.caller} FILE ${name}:`;
  const page = stack(
    heading(
      "Files",
      "What your runs see at /workspace.",
      ...controls,
      button("Upload", () => chooser.click(), "primary"),
    ),
    message,
    card(`Workspace ${name}`, breadcrumbs(place(), folder), listing),
    h(
      "p",
      "muted",
      ...marked(`Each caller has its own workspaces. From a terminal, an admin reaches this one with \`${command}\``),
    ),
    chooser,
  );

  saveDraft("files-workspace", () => name);
  workspace.input.value = name;
  workspace.input.addEventListener("change", () => location.hash = filesPage({ workspace: workspace.name() }));
  policy.addEventListener("change", () => list());
  chooser.addEventListener("change", () => {
    upload([...chooser.files ?? []]);
    chooser.value = "";
  });
  for (const kind of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    addEventListener(kind, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      listing.classList.toggle("dropping", kind === "dragover");
      if (kind === "drop") upload([...event.dataTransfer.files]);
    }, { signal });
  }
  await list();
  return page;
}
