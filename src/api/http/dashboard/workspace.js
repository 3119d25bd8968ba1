// A workspace's files, by the daemon's routes, and the addresses of the pages that show them.

import { request } from "./api.js";
import { h } from "./dom.js";

/** @typedef {{ workspace: string, policy?: string }} Place */

/** Starts a path that is not UTF-8, in which stray bytes are escaped already. */
const BYTES = "bytes://";

/** @param {string} path */
export const withoutScheme = (path) => path.startsWith(BYTES) ? path.slice(BYTES.length) : path;

/** @type {(place: Place, path: string) => string} */
export function fileRoute({ workspace }, path) {
  const escaped = withoutScheme(path).split("/").map(encodeURIComponent).join("/");
  const rest = path.startsWith(BYTES) ? escaped.replaceAll("%25", "%") : escaped;
  return `api/v1/workspaces/${encodeURIComponent(workspace)}/files/${rest}`;
}

export async function workspaceNames() {
  /** @type {{ workspaces: { name: string }[] }} */
  const { workspaces } = await request("api/v1/workspaces");
  return workspaces.map(({ name }) => name);
}

/** @type {(folder: string, name: string) => string} */
export function pathIn(folder, name) {
  if (!folder) return name;
  return `${folder}/${folder.startsWith(BYTES) ? name.replaceAll("%", "%25") : name}`;
}

/**
 * By a short-lived link, so that the browser streams the file to disk and the token stays out of the URL.
 * @type {(place: Place, path: string) => Promise<void>}
 */
export async function download({ workspace, policy }, path) {
  const body = { path, expires_in: "1m" };
  /** @type {{ url: string }} */
  const { url } = await request(`api/v1/workspaces/${encodeURIComponent(workspace)}/links`, {
    body,
    query: { policy },
  });
  // The daemon may not know the address by which this page reaches it.
  h("a", { href: new URL(url).pathname.slice(1), download: "" }).click();
}

/** @type {(place: Place, folder?: string) => string} */
export const filesPage = ({ workspace }, folder = "") => `#files?${new URLSearchParams({ workspace, folder })}`;
