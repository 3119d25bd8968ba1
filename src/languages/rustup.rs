//! Finds rustup's default toolchain from its files, without running it.

use std::path::PathBuf;

use serde::Deserialize;

use crate::config::places;

#[derive(Deserialize)]
struct RustupSettings {
    default_toolchain: String,
}

pub fn default_toolchain() -> Option<PathBuf> {
    let named = std::env::var_os("RUSTUP_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let home = named.or_else(|| Some(places::home()?.join(".rustup")))?;
    let text = std::fs::read_to_string(home.join("settings.toml")).ok()?;
    let name = toml::from_str::<RustupSettings>(&text).ok()?.default_toolchain;
    let folder = home.join("toolchains").join(name);
    folder.join("bin/rustc").exists().then_some(folder)
}
