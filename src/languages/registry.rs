//! The list of languages, and lookups in it. A new language is a folder, and an entry in [`TOOLCHAINS`].

use serde::de::{Deserialize, Deserializer, Error as _};

use super::layout::Variables;
use super::package_manager::{Manager, Requirement};
use super::toolchain::{Dialect, Toolchain};
use super::{deno, go, python, shell, system};
use crate::error::Result;
use crate::sandbox::ResourceLimits;

pub static TOOLCHAINS: [&dyn Toolchain; 4] = [&python::Python, &deno::Deno, &go::Go, &shell::Shell];

/// A language that code can be written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// CPython 3.9 or later.
    Python,
    /// deno, with its Node compatibility.
    JavaScript,
    /// deno, without type checking.
    TypeScript,
    /// One `package main` file, without cgo. It has no entry function but its `main`.
    Go,
}

impl Language {
    /// Reads the names that people and models use, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        let named = dialect_named(name)?;
        let all = [Self::Python, Self::JavaScript, Self::TypeScript, Self::Go];
        all.into_iter().find(|language| language.dialect() == named)
    }

    pub(crate) fn dialect(self) -> &'static Dialect {
        match self {
            Self::Python => &python::PYTHON,
            Self::JavaScript => &deno::JAVASCRIPT,
            Self::TypeScript => &deno::TYPESCRIPT,
            Self::Go => &go::GO,
        }
    }
}

pub fn toolchain_named(name: &str) -> Option<&'static dyn Toolchain> {
    TOOLCHAINS.into_iter().find(|toolchain| toolchain.name() == name)
}

pub fn dialects() -> impl Iterator<Item = &'static Dialect> {
    TOOLCHAINS.into_iter().flat_map(|toolchain| toolchain.dialects().iter().copied())
}

/// In any letter case.
pub fn dialect_named(name: &str) -> Option<&'static Dialect> {
    let name = name.trim().to_lowercase();
    dialects().find(|dialect| dialect.names.contains(&name.as_str()))
}

pub fn managers() -> impl Iterator<Item = Manager> {
    TOOLCHAINS.into_iter().filter_map(|toolchain| toolchain.package_manager())
}

/// In any letter case.
pub fn manager_named(name: &str) -> Option<Manager> {
    managers().find(|manager| name.trim().eq_ignore_ascii_case(manager.name()))
}

/// The toolchain that `manager` installs for.
pub fn toolchain_of(manager: Manager) -> &'static dyn Toolchain {
    let owner = TOOLCHAINS.into_iter().find(|toolchain| toolchain.package_manager() == Some(manager));
    owner.expect("every manager comes from a toolchain")
}

/// The variables that every run starts with.
pub fn environment(limits: &ResourceLimits, threads: u64) -> Variables {
    let mut env = system::base_environment(threads);
    for toolchain in TOOLCHAINS {
        toolchain.add_variables(limits, threads, &mut env);
    }
    env
}

impl Requirement {
    /// Reads `MANAGER:REQUIREMENT`. With no manager in front, it is pip's.
    pub fn from_stored(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((deno::JSR, _)) => Self::parse(&deno::Npm, text, None),
            Some((name, rest)) if let Some(manager) = manager_named(name) => Self::parse(manager, rest, None),
            _ => Self::parse(&python::Pip, text, None),
        }
    }
}

/// What was stored is checked again.
impl<'de> Deserialize<'de> for Requirement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_stored(&String::deserialize(deserializer)?)
            .map_err(|error| D::Error::custom(error.message))
    }
}

impl<'de> Deserialize<'de> for Manager {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        manager_named(&name).ok_or_else(|| D::Error::custom(format!("unknown package manager `{name}`")))
    }
}

#[cfg(test)]
mod tests;
