//! Tells the person at the terminal what a command was refused. It may look at the host, with their own rights.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::args::ExecArgs;
use super::finished::Finished;
use super::options::holds_a_home;
use super::output::printable;
use crate::paths::normalize;
use crate::protocol::denials::error_text::{self, FileError};
use crate::protocol::denials::{Visibility, sensitive, shell_word, stopped_at_limit};
use crate::protocol::{Denial, DenialKind, Verdict, label};
use crate::sandbox::{PathRefusal, ProcessStatus};

/// Adds the denials that only this side can see to the outcome, and returns the lines to show.
pub fn diagnose(finished: &mut Finished, args: &ExecArgs) -> Vec<String> {
    let found = further_denials(finished, args.explain);
    finished.outcome.denials.extend(found);
    let Finished { outcome, trace, visibility, complaints } = &*finished;
    let program = Path::new(&args.command[0]);

    let mut notes = Vec::new();
    // A pipeline or a script may go on after a write that found no room.
    let is_shown = |denial: &&Denial| {
        args.explain
            || !outcome.success
            || denial.kind == DenialKind::Limit && error_text::of_space(complaints)
    };
    notes.extend(outcome.denials.iter().filter(is_shown).map(|denial| printable(&denial.hint)));
    match (&outcome.error, trace.status) {
        (Some(error), Some(ProcessStatus::NotExecuted(_))) => {
            notes.insert(0, format!("{}: {error}", program.display()))
        }
        // The command speaks for itself.
        (None, _) | (_, Some(ProcessStatus::Exited(_) | ProcessStatus::Signaled(_))) => {}
        // A limit's hint repeats its error.
        (Some(error), _) if visibility.is_some() && stopped_at_limit(outcome) => {}
        (Some(error), _) => notes.insert(0, error.clone()),
    }
    if args.explain && outcome.denials.is_empty() && visibility.is_some() {
        notes.push("nothing was refused".into());
    }

    let not_executed = matches!(trace.status, Some(ProcessStatus::NotExecuted(_)));
    let hint = || {
        not_executed
            .then(|| program_hint(program, visibility.as_ref()?))
            .flatten()
            .or_else(|| here_hint(args, complaints))
    };
    let hint = (outcome.outcome == Verdict::Error).then(hint).flatten();
    let notes = notes.into_iter().map(|note| format!("sandboxctl: {note}"));
    notes.chain(hint.map(|hint| format!("hint: {hint}"))).collect()
}

/// What the command's output and the host's own files add to the engine's denials.
fn further_denials(
    Finished { outcome, trace, visibility, complaints }: &Finished,
    explain: bool,
) -> Vec<Denial> {
    let Some(visibility) = visibility else { return Vec::new() };
    // The first for a path stays: a write's grant covers a read, and a traced one is narrower than an inferred.
    let (writes, reads): (Vec<_>, Vec<_>) = trace.paths.iter().partition(|refusal| refusal.write);
    let traced = writes
        .into_iter()
        .chain(reads.into_iter().filter(|read| !visibility.is_of_images_system(read.path.as_ref())))
        .filter_map(|refusal| Some(visibility.traced(refusal, &host_path(refusal)?)));
    let mut found: Vec<Denial> = traced.chain(visibility.infer_knowing(complaints, Path::exists)).collect();
    if !outcome.denials.iter().any(|denial| denial.kind == DenialKind::Limit) {
        found.extend(visibility.limits_in(complaints));
    }
    if explain || error_text::of_missing_feature(complaints) {
        found.extend(trace.syscalls.iter().map(|refusal| visibility.syscall(refusal)));
    }
    let subject = |denial: &Denial| (label(denial.kind), denial.target.clone());
    let mut listed: HashSet<_> = outcome.denials.iter().map(subject).collect();
    found.retain(|denial| listed.insert(subject(denial)));
    found.iter_mut().for_each(|denial| denial.word_for(&visibility.reader));
    found
}

/// The narrowest host path whose grant would lift a refusal. `None` if the host would have refused it too.
pub fn host_path(refusal: &PathRefusal) -> Option<PathBuf> {
    let path = Path::new(&refusal.path);
    let whole = path.exists() && !refusal.unlinks;
    let wanted =
        if whole { path } else { path.parent().filter(|folder| refusal.write && folder.is_dir())? };
    Some(wanted.into())
}

/// Where our own `PATH` has `program`.
pub fn on_search_path(program: &Path) -> Option<PathBuf> {
    let search = std::env::var_os("PATH")?;
    std::env::split_paths(&search).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// For a program that the host's PATH has, and the sandbox's lacks.
fn program_hint(program: &Path, visibility: &Visibility) -> Option<String> {
    if program.components().count() != 1 {
        return None;
    }
    let found = std::path::absolute(on_search_path(program)?).ok()?;
    if visibility.is_of_images_system(&found) {
        return Some("the image does not have it, and the host's programs are not shown on an image".into());
    }
    let word = shell_word(&found.to_string_lossy());
    Some(match visibility.shows(&found) {
        true => format!("the sandbox has a PATH of its own; run the program by its path, `{word}`"),
        false => format!(
            "the sandbox does not show {word}; add `{}` and run it by that path",
            flag_to_show(&found)
        ),
    })
}

/// A program in a virtual environment or in `node_modules` needs the rest of that folder.
fn flag_to_show(program: &Path) -> String {
    let is_whole = |folder: &&Path| folder.join("pyvenv.cfg").exists() || folder.ends_with("node_modules");
    let needed = program.ancestors().find(is_whole).unwrap_or(program);
    format!("--mount {}", shell_word(&needed.to_string_lossy()))
}

/// For a command that seems to want a file of the current folder, or a program outside the view.
fn here_hint(args: &ExecArgs, complaints: &str) -> Option<String> {
    let program = Path::new(&args.command[0]);
    if program.is_absolute()
        && program.exists()
        && complaints.trim().is_empty()
        && !crate::paths::is_system_path(program)
        && args.options.mount.is_empty()
        && !args.options.here
    {
        return Some(format!(
            "the sandbox does not show {}; add `{}`",
            program.display(),
            flag_to_show(program)
        ));
    }
    if args.options.here || args.session.is_some() {
        return None;
    }
    let folder = std::env::current_dir().ok()?;
    let missing = error_text::files(complaints).filter(|(error, _)| *error == FileError::Missing);
    let missing = missing.flat_map(|(_, words)| words);
    let missing = missing.map(|path| path.strip_prefix("/workspace/").unwrap_or(path)).map(Path::new);
    // Programs such as make and git do not name the file that they looked for.
    let implied = [("no makefile found", "Makefile"), ("not a git repository", ".git")]
        .into_iter()
        .filter(|(sign, _)| complaints.contains(sign))
        .map(|(_, file)| Path::new(file));
    let as_program = Some(program).filter(|program| program.components().count() > 1);
    let mut wanted = missing.chain(implied.clone()).chain(as_program);
    let on_host = |path: &Path| normalize(&folder.join(path));
    let file = wanted.find(|path| on_host(path).starts_with(&folder) && on_host(path).exists())?;
    let way = match holds_a_home(&folder) {
        false => "add `--here`".into(),
        // Its denial has the flag already.
        true if file.is_absolute() => return None,
        true if implied.clone().any(|implied| implied == file) => "run it in a project's own folder".into(),
        true => mount_from_home(&on_host(file))?,
    };
    Some(printable(&format!(
        "the sandbox does not show the current folder, which has {}; {way}",
        file.display()
    )))
}

/// `--here` refuses a home folder, so the file has to be shown alone.
fn mount_from_home(file: &Path) -> Option<String> {
    if holds_a_home(file) || sensitive::danger(file, false).is_some() {
        return None;
    }
    let path = file.to_str().filter(|path| !path.contains(':'))?;
    Some(format!("add `--mount {}` and name it by that path", shell_word(path)))
}
