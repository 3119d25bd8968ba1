# shellcheck shell=bash
# Installs what package.json and deno.json name, at the versions in deno.lock. deno runs no lifecycle script unasked.
set -eu
cd "$OUT"
export DENO_DIR=$OUT/work
deno install --lock=deno.lock
[[ ! -d work/remote ]] || cp -a work/remote/. remote
# shellcheck disable=SC2016
deno eval --no-config --no-lock '
const lock = JSON.parse(Deno.readTextFileSync("deno.lock"));
const names = (kind, prefix) => Object.keys(lock[kind] ?? {}).map((name) => prefix + name.replace(/(.@[^_]*).*/, "$1"));
console.log([...names("npm", ""), ...names("jsr", "jsr:")].join("\n"));

// A run has no lock file, and deno 2.8 picks the newest version in a jsr listing even if that is not in the cache.
for (const file of process.getBuiltinModule("fs").globSync("remote/*/*/*")) {
  const [, listing, footer] = /^(.*)(\n\/\/ denoCacheMetadata=.*)$/s.exec(Deno.readTextFileSync(file)) ?? [];
  const name = /"url":"[^"]*\/(@[^/"]+\/[^/"]+)\/meta\.json"/.exec(footer ?? "")?.[1];
  if (!name) continue;
  const meta = JSON.parse(listing);
  const locked = Object.entries(meta.versions).filter(([version]) => lock.jsr?.[`${name}@${version}`]);
  Deno.writeTextFileSync(file, JSON.stringify({ ...meta, versions: Object.fromEntries(locked) }) + footer);
}
' >installed
