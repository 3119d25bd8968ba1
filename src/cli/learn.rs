//! `sandboxctl policy learn`: run, see what was refused, widen as far as was agreed, and run again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::args::{EngineChoice, LearnArgs};
use super::backend::Backend;
use super::finished::Finished;
use super::local::LocalEngine;
use super::options::holds_a_home;
use super::output::{note, print, printable};
use super::streams::StreamMode;
use super::{exec, explain};
use crate::config::places;
use crate::error::{Context, Error, Result};
use crate::paths::normalize;
use crate::policy::network::NetworkGrant;
use crate::policy::{AbsolutePath, Catalog, EnvName, EnvValue, Policy, SyscallName};
use crate::protocol::Exec;
use crate::protocol::denials::allowing_helps;
use crate::sandbox::ProcessStatus;

const MAX_RUNS: usize = 100;

/// What libc and the runtimes look for at their start, and do without. Paths begin with these.
const STARTUP_PROBES: [&str; 6] = [
    "/etc/locale.alias",
    "/etc/localtime",
    "/etc/python3",
    "/etc/ld.so.preload",
    "/etc/gai.conf",
    "/etc/host.conf",
];

/// One widening.
#[derive(Debug, Clone, PartialEq)]
enum Need {
    Read(PathBuf),
    Write(PathBuf),
    /// The command itself, in a folder of our `PATH`.
    Command(PathBuf),
    Syscall(String),
    Network(NetworkGrant),
}

/// Who decides.
enum Consent {
    Roots(Vec<PathBuf>),
    Person(BufReader<File>),
}

pub fn main(choice: &EngineChoice, args: LearnArgs) -> Result<u8> {
    let mut consent = Consent::new(&args.within)?;
    let config = choice.load_config()?;
    let private = config.private_paths()?;
    let base_name = args.options.policy.as_deref().unwrap_or("strict");
    let mut base = args.options.load_policy(base_name, &config)?;
    let mut policy = base.clone();
    args.options.apply(&mut policy, &config)?;
    // The value of a variable that is passed on is the user's own, and may be a secret.
    for (name, _) in args.options.env.iter().filter(|(_, value)| value.is_none()) {
        base.env.extend(policy.env.get(name).map(|value| (name.clone(), value.clone())));
    }

    let mut considered = Vec::new();
    until_settled(|| {
        let usual = nix::sys::signal::SigSet::thread_get_mask().cannot(|| "catch signals")?;
        let signals = exec::catch_signals()?;
        let engine = LocalEngine::with_only(config.clone(), policy.clone())?;
        let mut backend = Backend::local(engine, args.options.terms_for_local());
        let command = Exec { argv: args.command.clone(), explain: true, ..Exec::default() };
        let finished = exec::run(&mut backend, &signals, command, StreamMode::Aside)?;
        drop(backend);
        // Ctrl-C must work at the questions.
        usual.thread_set_mask().cannot(|| "release signals")?;
        if finished.visibility.is_none() || finished.outcome.exit_code == Some(128 + libc::SIGINT as u8) {
            return Err(Error::new(finished.outcome.error.unwrap_or_default()));
        }

        let before = policy.clone();
        let mut new = needs(&finished);
        new.extend(own_path(&finished, args.command[0].as_ref()));
        new.retain(|need| !considered.contains(need) && need.is_proposable(&private));
        // These are a last resort, for a command that fails with nothing else to ask for.
        if finished.outcome.success || !new.iter().all(Need::is_startup_probe) {
            new.retain(|need| !need.is_startup_probe());
        }
        for need in new {
            considered.push(need.clone());
            if consent.agrees(&need)? {
                need.grant(&mut policy);
            }
        }
        if policy == before {
            let anchors = anchors();
            let file = base.sources.first().filter(|_| Catalog::is_path(base_name));
            let extends = file.map_or(base_name.into(), |file| portable(&file.to_string_lossy(), &anchors));
            print(render(&extends, &base, &policy, &anchors))?;
            return Ok(Some(conclude(&finished)));
        }
        Ok(None)
    })
}

/// Repeats `run` until it gives an exit status.
fn until_settled(mut run: impl FnMut() -> Result<Option<u8>>) -> Result<u8> {
    for _ in 0..MAX_RUNS {
        if let Some(status) = run()? {
            return Ok(status);
        }
    }
    Err(Error::new(format!("the command still needed more after {MAX_RUNS} runs"))
        .hint("start from a policy that grants its folders"))
}

fn conclude(finished: &Finished) -> u8 {
    let Some(error) = &finished.outcome.error else { return 0 };
    note(format_args!("sandboxctl: the command still fails under this policy: {error}"));
    needs(finished)
        .iter()
        .filter(|need| !need.is_startup_probe())
        .for_each(|need| note(format_args!("sandboxctl: not granted: {}", need.description())));
    1
}

fn needs(finished: &Finished) -> Vec<Need> {
    let paths =
        finished.trace.paths.iter().filter_map(|refusal| Some((explain::host_path(refusal)?, refusal.write)));
    let paths: BTreeSet<(PathBuf, bool)> = paths.collect();
    // A folder on the way to another path appears with it, so only the deeper one is needed.
    let on_the_way = |path: &PathBuf| {
        paths
            .range((path.clone(), true)..)
            .find(|(other, _)| other != path)
            .is_some_and(|(other, _)| other.starts_with(path))
    };
    let files = paths.iter().filter_map(|(path, write)| {
        if *write {
            return Some(Need::Write(path.clone()));
        }
        let is_covered = on_the_way(path) || paths.contains(&(path.clone(), true));
        (!is_covered).then(|| Need::Read(path.clone()))
    });
    let calls = finished.trace.syscalls.iter().filter(|call| !call.probe);
    files
        .chain(calls.map(|call| Need::Syscall(call.name.clone())))
        .chain(finished.trace.grants.iter().cloned().map(Need::Network))
        .collect()
}

/// A command that could not be started was refused nothing yet, so its own path is looked for on the host.
fn own_path(finished: &Finished, program: &Path) -> Option<Need> {
    if !matches!(finished.trace.status, Some(ProcessStatus::NotExecuted(_))) {
        return None;
    }
    if program.components().count() > 1 {
        return program
            .canonicalize()
            .ok()
            .and(places::absolute(program).ok())
            .map(|it| Need::Read(normalize(&it)));
    }
    explain::on_search_path(program).filter(|file| file.is_absolute()).map(Need::Command)
}

impl Need {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::Read(path) | Self::Write(path) | Self::Command(path) => Some(path),
            Self::Syscall(_) | Self::Network(_) => None,
        }
    }

    fn is_startup_probe(&self) -> bool {
        matches!(self, Self::Read(path) if STARTUP_PROBES.iter().any(|start| path.to_string_lossy().starts_with(start)))
    }

    fn is_proposable(&self, private: &[PathBuf]) -> bool {
        if matches!(self, Self::Syscall(name) if !allowing_helps(name)) {
            return false;
        }
        let fit = |real: PathBuf| {
            !holds_a_home(&real)
                && !real.starts_with("/sys")
                && !private.iter().any(|ours| real.starts_with(ours))
        };
        self.path().is_none_or(|path| {
            AbsolutePath::try_from(path.to_owned()).is_ok() && path.canonicalize().is_ok_and(fit)
        })
    }

    fn description(&self) -> String {
        let shown = |path: &Path| {
            // The grant follows a symlink, so the person must see where it leads.
            let real = path
                .canonicalize()
                .ok()
                .filter(|real| real != path)
                .map(|real| format!(" (which is {})", real.display()));
            printable(&format!("{}{}", path.display(), real.unwrap_or_default()))
        };
        match self {
            Self::Read(path) => format!("reading {}", shown(path)),
            Self::Write(path) => format!("writing {}", shown(path)),
            Self::Command(path) => format!("running {}", shown(path)),
            Self::Syscall(name) => format!("the system call {name}"),
            Self::Network(grant) => format!("the network: {grant}"),
        }
    }

    fn grant(self, policy: &mut Policy) {
        let files = &mut policy.filesystem;
        match self {
            Self::Network(grant) => policy.network.apply(&grant),
            Self::Syscall(name) => policy.syscalls.allow.push(SyscallName(name)),
            Self::Command(path) => {
                let search = policy.env.entry(EnvName("PATH".into())).or_insert(EnvValue("$PATH".into()));
                search.0.insert_str(0, &format!("{}:", path.parent().unwrap_or(&path).display()));
                Self::Read(path).grant(policy);
            }
            Self::Read(path) => {
                files.read.retain(|other| !other.path.starts_with(&path));
                files.read.push(path.into());
            }
            Self::Write(path) => {
                files.read.retain(|other| other.path != path);
                files.write.retain(|other| !other.path.starts_with(&path));
                files.write.push(path.into());
            }
        }
    }
}

impl Consent {
    fn new(roots: &[PathBuf]) -> Result<Self> {
        if !roots.is_empty() {
            let real =
                |root: &PathBuf| root.canonicalize().cannot(|| format!("use --within {}", root.display()));
            return Ok(Self::Roots(roots.iter().map(real).collect::<Result<_>>()?));
        }
        let terminal = File::options().read(true).write(true).open("/dev/tty");
        let no_one = |_| {
            Error::new("there is no terminal to ask at")
                .hint("name the folders that may be granted with --within DIR")
        };
        Ok(Self::Person(BufReader::new(terminal.map_err(no_one)?)))
    }

    fn agrees(&mut self, need: &Need) -> Result<bool> {
        match self {
            Self::Roots(roots) => Ok(need
                .path()
                .and_then(|path| path.canonicalize().ok())
                .is_some_and(|real| roots.iter().any(|root| real.starts_with(root)))),
            Self::Person(terminal) => {
                // The command's output can make a terminal answer by itself, so what was typed ahead is dropped.
                let _ = nix::sys::termios::tcflush(terminal.get_ref(), nix::sys::termios::FlushArg::TCIFLUSH);
                let mut answer = String::new();
                write!(terminal.get_mut(), "Allow {}? [y/N] ", need.description())
                    .and_then(|()| terminal.read_line(&mut answer))
                    .cannot(|| "ask")?;
                Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
            }
        }
    }
}

/// The folders that `./` and `~/` will stand for. The policy is saved where our output goes, or else here.
fn anchors() -> Vec<(&'static str, PathBuf)> {
    let output =
        std::fs::read_link("/proc/self/fd/1").ok().filter(|file| file.is_absolute() && file.is_file());
    let folder = output.and_then(|file| file.parent().map(PathBuf::from)).or(std::env::current_dir().ok());
    let own = folder.filter(|folder| !holds_a_home(folder)).map(|folder| (".", folder));
    own.into_iter()
        .chain(places::home().filter(|home| home.parent().is_some()).map(|home| ("~", home)))
        .collect()
}

fn portable(path: &str, anchors: &[(&str, PathBuf)]) -> String {
    let from = |(mark, folder): &(&str, PathBuf)| {
        Some(format!("{mark}/{}", Path::new(path).strip_prefix(folder).ok()?.display()))
    };
    anchors.iter().find_map(from).unwrap_or_else(|| path.into())
}

/// What `learned` changes of `base`, as a policy file.
fn render(extends: &str, base: &Policy, learned: &Policy, anchors: &[(&str, PathBuf)]) -> String {
    let [base, learned] = [base, learned].map(|policy| Table::try_from(policy).expect("a policy is a table"));
    let mut file = Table::from_iter([("extends".to_owned(), Value::from(extends))]);
    for (name, table) in learned {
        let Value::Table(mut table) = table else { continue };
        table.retain(|key, value| base.get(&name).and_then(|old| old.get(key)) != Some(value));
        for (key, value) in &mut table {
            match (&*name, &**key, value) {
                ("filesystem", _, Value::Array(paths)) => {
                    *paths = paths
                        .iter()
                        .filter_map(Value::as_str)
                        .map(|it| portable(it, anchors).into())
                        .collect();
                }
                ("env", "PATH", Value::String(search)) if search.contains("$PATH") => {
                    *search = search.split(':').map(|it| portable(it, anchors)).collect::<Vec<_>>().join(":");
                }
                _ => {}
            }
        }
        if !table.is_empty() {
            file.insert(name, table.into());
        }
    }
    file.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learning_takes_at_most_100_runs() {
        let settle = |needed: usize| {
            let mut runs = 1..;
            until_settled(|| Ok((runs.next() == Some(needed)).then_some(0))).map_err(|error| error.message)
        };
        assert_eq!(
            [100, 101].map(settle),
            [Ok(0), Err("the command still needed more after 100 runs".into())]
        );
    }
}
