//! A project's policy file is someone else's word, so what it grants beyond the project needs the user's consent.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::output::{note, printable};
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::paths::{normalize, resolve};
use crate::policy::project::{HostRun, is_secret, read_start};
use crate::policy::{Policy, Writes};
use crate::store::{make_private, write_atomically};

/// Asks once for each content, if `policy` was read from within `project` and reaches beyond it.
pub fn require(policy: &Policy, project: &Path, config: &Config, is_reviewed: bool) -> Result<()> {
    let is_inside = |file: &&PathBuf| {
        let folder = resolve(file.parent().unwrap_or(file));
        [normalize(file), resolve(file), folder].iter().any(|path| path.starts_with(project))
    };
    if !policy.sources.iter().any(|file| is_inside(&file)) {
        return Ok(());
    }
    let grants = summary(policy, project, is_reviewed);
    if grants.is_empty() || record_of(policy, config)?.exists() {
        return Ok(());
    }
    let file = printable(&policy.sources[0].to_string_lossy());
    let question = format!("the project's policy {file} needs your consent. It lets a run:\n{grants}");
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Error::new(question).hint(format!("if you agree, run `sandboxctl policy trust {file}`")));
    }
    // What was typed ahead is no answer.
    let _ = nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH);
    note(format_args!("sandboxctl: {question}\nAllow it, until the file changes? [y/N]"));
    let mut answer = String::new();
    interruptibly(|| io::stdin().read_line(&mut answer)).cannot(|| "ask")?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Err(Error::new(format!("{file} was not allowed")));
    }
    give(policy, config)
}

/// `exec` has blocked Ctrl-C by now, to pass it on.
fn interruptibly<T>(wait: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    use nix::sys::signal::{SigSet, SigmaskHow};
    let blocked = SigSet::empty().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let result = wait();
    blocked.thread_set_mask()?;
    result
}

pub fn give(policy: &Policy, config: &Config) -> Result<()> {
    let record = record_of(policy, config)?;
    let folder = record.parent().expect("it is in the state folder");
    let files: Vec<_> = policy.sources.iter().map(|file| format!("{}\n", file.display())).collect();
    make_private(folder)
        .and_then(|()| write_atomically(&record, files.concat().as_bytes(), false))
        .cannot(|| format!("write to {}", folder.display()))
}

/// Its name covers the files' places and text, the policy as it was loaded, and where its paths lead now.
fn record_of(policy: &Policy, config: &Config) -> Result<PathBuf> {
    let sources: Vec<_> = policy.sources.iter().map(|file| (resolve(file), read_start(file))).collect();
    let files = &policy.filesystem;
    let listed = files.read.iter().chain(&files.write).map(|shown| &*shown.path);
    let secrets = policy.network.secrets.iter().filter_map(|secret| secret.file());
    let real: Vec<PathBuf> = listed.chain(secrets).map(resolve).collect();
    let digest = blake3::hash(format!("{:?}", (sources, policy.to_toml(), real)).as_bytes());
    Ok(config.state_dir()?.join("consent").join(digest.to_hex().as_str()))
}

/// One line for each grant that is more than the use of `project`. Under `--review`, any direct write is more.
pub fn summary(policy: &Policy, project: &Path, is_reviewed: bool) -> String {
    let host_run = HostRun::of(project);
    let mut lines = Vec::new();
    let files = &policy.filesystem;
    for (paths, writes) in [(&files.read, Writes::Refused), (&files.write, Writes::Kept)] {
        for real in paths.iter().map(|shown| resolve(&shown.path)) {
            let is_guarded = |inside: &Path| {
                let is_run = host_run.covers(inside) || inside.iter().any(|name| name == ".git");
                (writes == Writes::Kept && (is_run || is_reviewed))
                    || real
                        .parent()
                        .zip(real.file_name())
                        .is_some_and(|(folder, name)| is_secret(folder, name))
            };
            if real.strip_prefix(project).ok().is_none_or(is_guarded) {
                let verb = if writes == Writes::Kept { "write" } else { "read" };
                lines.push(format!("{verb} {}", real.display()));
            }
        }
    }
    let network = &policy.network;
    lines.extend(network.allow.iter().map(|rule| format!("connect to {rule}")));
    lines.extend(network.allow_private.iter().map(|range| format!("reach the private addresses {range}")));
    lines.extend(network.hosts.iter().map(|(name, address)| format!("reach {address} as {name}")));
    lines.extend(network.secrets.iter().map(|secret| format!("send {} to {}", secret.origin(), secret.host)));
    lines.extend(policy.syscalls.allow.iter().map(|call| format!("make the system call {}", call.0)));
    lines.iter().map(|line| format!("  {}", printable(line))).collect::<Vec<_>>().join("\n")
}
