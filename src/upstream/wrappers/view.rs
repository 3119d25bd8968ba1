//! The folder of wrappers that runs see.
//!
//! There is one for each set of servers that a policy reaches. It is updated in place, a file at a time, so that
//! parked sandboxes and sessions stay valid when a server's list changes.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::package::{LIBRARY, WrapperFiles, package};
use crate::blocking::blocking;
use crate::error::{Context, Result};
use crate::sandbox::{self, Entry, Owner};
use crate::upstream::ToolAccess;
use crate::upstream::catalog::ToolCatalog;

const INSIDE: &str = "/sandbox/tools";
const SERVERS: &str = "/servers";

/// In a server's folder: what its files were made from.
const STAMP: &str = ".stamp";

/// Writes the files that differ, for anyone to read: a run may have another uid than ours.
pub fn write_files(folder: &Path, files: &WrapperFiles) -> io::Result<()> {
    // A package's own files come last, so that they never name a module that is not there yet.
    let (last, first): (Vec<_>, Vec<_>) = files.iter().partition(|(name, _)| name.contains("__init__."));
    for (name, text) in first.into_iter().chain(last) {
        let path = folder.join(name);
        if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            continue;
        }
        let parent = path.parent().unwrap_or(folder);
        make_folder(parent)?;
        let mut file = tempfile::NamedTempFile::new_in(parent)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(path)?;
    }
    Ok(())
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().filter(|parent| *parent != "").map_or(Ok(()), make_folder)?;
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

fn library() -> WrapperFiles {
    LIBRARY.iter().map(|(name, text)| ((*name).into(), (*text).into())).collect()
}

fn update(folder: &Path, catalog: Option<&ToolCatalog>) -> io::Result<()> {
    let stamp = catalog.map(|catalog| catalog.digest.to_string()).unwrap_or_default();
    // With no catalog, whatever another engine has listed meanwhile is the better.
    if fs::read_to_string(folder.join(STAMP)).is_ok_and(|old| old == stamp || catalog.is_none()) {
        return Ok(());
    }
    let files = package(catalog);
    write_files(folder, &files)?;
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !files.contains_key(&name) && !name.starts_with('.') {
            // Another engine may be doing the same.
            let _ = fs::remove_file(folder.join(name));
        }
    }
    write_files(folder, &[(STAMP.into(), stamp)].into())
}

impl ToolAccess {
    /// The folder for this policy, up to date.
    pub async fn view(&self) -> Result<PathBuf> {
        let upstream = &self.upstream;
        // A run can read this name in its mount table, so no key goes into it.
        let identity =
            json!([env!("CARGO_PKG_VERSION"), upstream.file().to_string_lossy(), self.server_names()]);
        let name = format!("wrappers-{}", &blake3::hash(identity.to_string().as_bytes()).to_hex()[..16]);
        let folder = upstream.host.cache.join(name);
        let mut written = upstream.views.lock().await;
        while written.get(&folder) != Some(&upstream.changes()) {
            let changes = upstream.changes();
            let mut packages = Vec::new();
            for server in self.servers() {
                packages.push((folder.join("servers").join(&server.module), server.known().await));
            }
            let top = folder.clone();
            let write = move || {
                write_files(&top, &library())?;
                packages.iter().try_for_each(|(folder, catalog)| update(folder, catalog.as_deref()))
            };
            blocking(move || write().cannot(|| "write the tools' wrappers")).await?;
            written.insert(folder.clone(), changes);
        }
        Ok(folder)
    }

    /// Adds the wrappers and `mcp-call` to a sandbox.
    pub async fn show(
        &self,
        tree: &mut BTreeMap<std::ffi::OsString, Entry>,
        env: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        let folder = self.view().await?;
        let bind = |source: PathBuf| Entry::bind(source, sandbox::Access::Read, Owner::System);
        tree.insert(SERVERS.into(), bind(folder.join("servers")));
        tree.insert(INSIDE.into(), bind(folder));
        // Where the relative imports of /servers/*/*.ts lead.
        tree.insert("/runtime".into(), Entry::Symlink(format!("{INSIDE}/runtime").into()));
        tree.insert(
            "/sandbox/bin/mcp-call".into(),
            Entry::Program(include_bytes!("../guest/mcp-call")[..].into()),
        );
        let search = env.get("PYTHONPATH").map_or(INSIDE.into(), |own| format!("{own}:{INSIDE}"));
        env.insert("PYTHONPATH".into(), search);
        Ok(())
    }

    /// The `imports` of a run's import map.
    pub fn imports(&self) -> Map<String, Value> {
        self.imports_from(&format!("file://{INSIDE}"), "index.js")
    }

    fn imports_from(&self, top: &str, index: &str) -> Map<String, Value> {
        let mut imports = Map::new();
        let mut add = |name: String, path: &str| imports.insert(name, format!("{top}/{path}").into());
        add("runtime/mcp_client".into(), "runtime/mcp_client.ts");
        add("servers/".into(), "servers/");
        for server in self.servers() {
            for name in [&server.config.name, &server.module] {
                add(format!("servers/{name}"), &format!("servers/{}/{index}", server.module));
            }
        }
        imports
    }

    /// Every file, with an import map, for an editor.
    pub async fn files(&self) -> Result<WrapperFiles> {
        let mut files = library();
        files.insert(
            "import_map.json".into(),
            format!("{:#}\n", json!({ "imports": self.imports_from(".", "index.ts") })),
        );
        for server in self.servers() {
            let Some(catalog) = server.known().await else { continue };
            let package = blocking(move || package(Some(&catalog))).await;
            files.extend(
                package.into_iter().map(|(name, text)| (format!("servers/{}/{name}", server.module), text)),
            );
        }
        Ok(files)
    }
}
