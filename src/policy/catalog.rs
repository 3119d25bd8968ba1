//! Finds policies by name or path, and follows `extends`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use toml::{Table, Value};

use super::Policy;
use super::document::{Document, nearest};
use super::paths::{anchor_all, anchored, extend_search_path, search_path};
use crate::error::{Context, Error, Result};

const BUILT_IN: [(&str, &str); 7] = [
    ("strict", include_str!("../../policies/strict.toml")),
    ("standard", include_str!("../../policies/standard.toml")),
    ("network", include_str!("../../policies/network.toml")),
    ("dev", include_str!("../../policies/dev.toml")),
    ("claude-code", include_str!("../../policies/claude-code.toml")),
    ("codex", include_str!("../../policies/codex.toml")),
    ("gemini", include_str!("../../policies/gemini.toml")),
];

/// A run makes these between installing its filter and its exec.
const NEEDED_TO_START: [&str; 5] = ["sendmsg", "recvmsg", "execve", "exit_group", "close"];

const MAX_CHAIN: usize = 16;

/// Whether `name` is fit to name a policy or a workspace, and so a file.
pub fn is_plain_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=64).contains(&name.len()) && name.chars().all(plain) && !name.starts_with(['.', '-'])
}

/// The built-in policies, and those in the operator's folders, which come first.
pub struct Catalog<'a> {
    pub folders: &'a [PathBuf],
}

#[derive(Clone, PartialEq)]
enum Source {
    BuiltIn(&'static str, &'static str),
    File(PathBuf),
}

impl Catalog<'_> {
    /// Whether a person meant a file by `argument`, and not a name.
    pub fn is_path(argument: &str) -> bool {
        argument.contains('/') || argument.to_lowercase().ends_with(".toml")
    }

    pub fn is_built_in(name: &str) -> bool {
        BUILT_IN.iter().any(|(built_in, _)| *built_in == name)
    }

    /// Those that show nothing of the host, from the one that grants least.
    pub fn built_in() -> &'static [Policy] {
        static LOADED: LazyLock<[Policy; 3]> = LazyLock::new(|| {
            let load = |name| Catalog { folders: &[] }.load(name).expect("a built-in policy is valid");
            ["strict", "standard", "network"].map(load)
        });
        &*LOADED
    }

    pub fn names(&self) -> BTreeSet<String> {
        let files = self.folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten();
        let found =
            files.filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        found.chain(BUILT_IN.map(|(name, _)| name.into())).filter(|name| is_plain_name(name)).collect()
    }

    /// Loads a policy by its name, or by its path.
    pub fn load(&self, argument: &str) -> Result<Policy> {
        let source = self.find(argument, Path::new("."), None)?;
        let name = match &source {
            Source::BuiltIn(name, _) => (*name).to_owned(),
            Source::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let mut chain = Vec::new();
        let (table, document) = self.resolve(source, &mut chain)?;
        let policy: Policy = table.try_into().cannot(|| format!("merge {}", document.label))?;
        policy.network.check().map_err(|error| Error {
            hint: error.hint,
            ..document.error_at_key(&["network"], &error.message)
        })?;
        let files = chain
            .into_iter()
            .filter_map(|source| if let Source::File(path) = source { Some(path) } else { None });
        Ok(Policy { name, sources: files.collect(), ..policy })
    }

    /// `from` is the policy that asks. A file may extend the built-in that it replaces.
    fn find(&self, argument: &str, base: &Path, from: Option<&Source>) -> Result<Source> {
        if Self::is_path(argument) {
            let argument = if argument.starts_with("~/") { &anchored(argument, base)? } else { argument };
            return std::path::absolute(base.join(argument))
                .map(Source::File)
                .cannot(|| format!("find {argument}"));
        }
        let may_be_file = is_plain_name(argument) && !matches!(from, Some(Source::BuiltIn(..)));
        let searched = if may_be_file { self.folders } else { &[] };
        let files = searched
            .iter()
            .map(|folder| folder.join(format!("{argument}.toml")))
            .filter(|path| path.exists());
        let built_in = BUILT_IN
            .iter()
            .filter(|(name, _)| *name == argument)
            .map(|(name, text)| Source::BuiltIn(name, text));
        files.map(Source::File).chain(built_in).find(|source| Some(source) != from).ok_or_else(|| {
            let names = self.names();
            let guess = nearest(argument, names.iter().map(String::as_str));
            Error::new(format!("there is no policy named `{argument}`"))
                .hint(format!("did you mean `{guess}`? `sandboxctl policy list` shows them all"))
        })
    }

    fn resolve(&self, source: Source, chain: &mut Vec<Source>) -> Result<(Table, Document)> {
        let (document, folder) = match &source {
            Source::BuiltIn(name, text) => (Document { label: (*name).into(), text: (*text).into() }, None),
            Source::File(path) => (Document::read(path)?, path.parent()),
        };
        // As a policy first, while errors can still point at a line.
        let own: Policy = document.parse()?;
        let mut table: Table = document.parse()?;
        check(&own, &document)?;
        table.remove("extends");
        anchor_all(&mut table, folder.unwrap_or(Path::new("/")))
            .map_err(|(key, error)| document.error_at_key(&key, &error))?;
        chain.push(source.clone());

        let mut merged = Table::new();
        if let Some(parent) = &own.extends {
            let at_extends = |error: Error| Error {
                hint: error.hint,
                ..document.error_at_key(&["extends"], &error.message)
            };
            let parent =
                self.find(parent, folder.unwrap_or(Path::new("/")), Some(&source)).map_err(at_extends)?;
            if chain.contains(&parent) || chain.len() == MAX_CHAIN {
                let error = Error::new(format!("`extends` goes in a circle, or more than {MAX_CHAIN} deep"));
                return Err(at_extends(error.hint("end the chain at `strict` or `standard`")));
            }
            if let Source::File(path) = &parent {
                path.metadata().cannot(|| format!("read {}", path.display())).map_err(at_extends)?;
            }
            merged = self.resolve(parent, chain)?.0;
            merged.remove("description");
        }
        let inherited: Policy = merged.clone().try_into().cannot(|| format!("merge {}", document.label))?;
        reconcile_timeouts(&mut table, &own, &inherited, &document)?;
        if let Some((own, inherited)) = search_path(&mut table).zip(search_path(&mut merged)) {
            *own = extend_search_path(own, inherited);
        }
        merge(&mut merged, table);
        Ok((merged, document))
    }
}

fn check(policy: &Policy, document: &Document) -> Result<()> {
    if let Some(call) = policy.syscalls.deny.iter().find(|call| NEEDED_TO_START.contains(&&*call.0)) {
        let error =
            document.error_at_key(&["syscalls", "deny"], &format!("no run can start without `{}`", call.0));
        return Err(error.hint("remove it from `deny`"));
    }
    let filesystem = &policy.filesystem;
    let read: BTreeSet<&PathBuf> = filesystem.read.iter().map(|shown| &shown.path).collect();
    if let Some(shown) = filesystem.write.iter().find(|shown| read.contains(&shown.path)) {
        let error = document
            .error_at_key(&["filesystem", "write"], &format!("`{}` is also in `read`", shown.path.display()));
        return Err(error.hint("keep it in `write` to make it writable, or in `read` to keep it read-only"));
    }
    Ok(())
}

/// A file that sets one of the two timeouts moves the inherited other just enough to agree with it.
fn reconcile_timeouts(
    table: &mut Table,
    own: &Policy,
    inherited: &Policy,
    document: &Document,
) -> Result<()> {
    let Some(Value::Table(limits)) = table.get_mut("limits") else { return Ok(()) };
    let own = &own.limits;
    let inherited = &inherited.limits;
    if limits.contains_key("timeout") && inherited.terminal_timeout.is_some() {
        limits.entry("terminal_timeout").or_insert(own.timeout.to_string().into());
    }
    let (key, value) = match (limits.contains_key("timeout"), limits.contains_key("max_timeout")) {
        (true, false) => ("max_timeout", own.timeout.max(inherited.max_timeout)),
        (false, true) => ("timeout", own.max_timeout.min(inherited.timeout)),
        (true, true) if own.timeout > own.max_timeout => {
            let error =
                document.error_at_key(&["limits", "timeout"], "`timeout` is longer than `max_timeout`");
            return Err(error.hint(format!("set max_timeout = \"{}\"", own.timeout)));
        }
        _ => return Ok(()),
    };
    limits.insert(key.into(), value.to_string().into());
    Ok(())
}

fn merge(base: &mut Table, changes: Table) {
    for (key, value) in changes {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(changes)) => merge(base, changes),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_keys_are_those_of_strict() {
        let strict = Catalog { folders: &[] }.load("strict").unwrap();
        assert_eq!(Policy { name: String::new(), description: String::new(), ..strict }, Policy::default());
    }

    #[test]
    fn the_published_schema_is_current() {
        assert_eq!(
            Policy::json_schema(),
            include_str!("../../policies/policy.schema.json"),
            "run `make schema`"
        );
    }

    fn load(folder: &Path, text: impl AsRef<[u8]>) -> Result<Policy> {
        std::fs::write(folder.join("p.toml"), text).unwrap();
        Catalog { folders: &[folder.into()] }.load("p")
    }

    #[test]
    fn a_damaged_policy_names_its_file_or_else_prints_as_itself() {
        const SAMPLE: &str = r#"extends = "standard"
filesystem = { read = ["/srv/a"], write = ["/srv/b"], hide = ["/srv/a/c"] }
network = { allow = ["*.a.test:443", "[2001:db8::1]:5"], allow_private = ["10.0.0.0/8"], hosts = { "b.test" = "10.0.0.7" } }
limits = { timeout = "1.5s", memory = "1.5GiB", processes = 10, cpus = 0.5, cpu_time = 2.125 }
syscalls.deny = ["ptrace"]
tools.deny = ["git__*"]
env = { A = "b", N = 1 }"#;
        let (folder, mut read) = (tempfile::tempdir().unwrap(), 0);
        crate::property::cases(600, |random| {
            match load(folder.path(), crate::property::damaged(random, SAMPLE.as_bytes())) {
                Ok(policy) => {
                    assert_eq!(load(folder.path(), policy.to_toml()), Ok(policy));
                    read += 1;
                }
                Err(error) => assert!(error.message.contains("/p.toml"), "{error}"),
            }
        });
        assert!(read > 20, "{read}");
    }

    #[test]
    fn what_would_be_misread_or_unseen_is_named() {
        let folder = tempfile::tempdir().unwrap();
        for (text, error) in [
            ("extends = './absent.toml'", "p.toml:1: cannot read"),
            ("env.PYTHON = 3.10", "put it in quotes, since 3.10 and 3.1 are one number"),
            ("extends =\u{a0}'strict'", r"1 | extends =\u{a0}'strict'"),
        ] {
            let message = load(folder.path(), text).unwrap_err().message;
            assert!(message.contains(error), "{message}");
        }
    }

    #[test]
    fn size_and_depth_are_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        load(folder, "#".repeat(1 << 20)).unwrap();
        assert!(
            load(folder, "#".repeat((1 << 20) + 1)).unwrap_err().message.ends_with("is larger than 1 MiB")
        );
        let nested = load(folder, format!("a = {}", "[".repeat(100_000))).unwrap_err();
        assert!(nested.message.contains("max recursion depth"), "{nested}");

        for link in 1..=16 {
            let text = if link == 1 { String::new() } else { format!("extends = 'p{}'", link - 1) };
            std::fs::write(folder.join(format!("p{link}.toml")), text).unwrap();
        }
        assert_eq!(load(folder, "extends = 'p15'").unwrap().sources.len(), 16);
        assert!(load(folder, "extends = 'p16'").unwrap_err().message.contains("or more than 16 deep"));
    }
}
