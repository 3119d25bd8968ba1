//! `sandboxctl changes`, which needs no engine.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::args::{ChangesAction, ChosenChanges, EngineChoice};
use super::output::{note, print, printable, table};
use crate::drafts::{ChangeKind, Draft, FileChange, Hold, NodeKind, RefChange, Review, Selection};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::paths::{normalize, to_text};
use crate::store::Store;

pub fn main(choice: &EngineChoice, action: ChangesAction) -> Result<u8> {
    let folder = std::env::current_dir().cannot(|| "find the current folder")?;
    let store = Store::open(&choice.load_config()?.state_dir()?)?;
    let Some(draft) = Draft::find(&store, &folder)? else {
        let above = folder.ancestors().find(|above| matches!(Draft::find(&store, above), Ok(Some(_))));
        if let Some(above) = above
            && matches!(action, ChangesAction::Apply { .. } | ChangesAction::Discard { .. })
        {
            let error = Error::new(format!("this folder has no draft, but {} has one", name(above)));
            return Err(error.hint("run the command there").or_kind(ErrorKind::NotFound));
        }
        note(match above {
            Some(above) => format!("this folder has no draft, but {} has one", name(above)),
            None => "this folder has no draft; `sandboxctl exec --here --review` starts one".into(),
        });
        let is_json = matches!(action, ChangesAction::List { json: true, .. });
        return if is_json { print(listing(&folder, Vec::new(), &[], &[])) } else { Ok(0) };
    };
    let select = |ChosenChanges { paths, ignored }| {
        let paths = paths.iter().map(|path| within(&folder, path)).collect::<Result<_>>()?;
        Ok::<_, Error>(Selection { paths, ignored })
    };
    match action {
        ChangesAction::List { json, chosen } => list(&draft, &Review::open(&draft, select(chosen)?)?, json),
        ChangesAction::Diff { commits: true, .. } => {
            print_patch(&Review::open(&draft, Selection::default())?.commits()?)
        }
        ChangesAction::Diff { chosen, .. } => diff(&Review::open(&draft, select(chosen)?)?),
        ChangesAction::Apply { force, chosen } => {
            apply(matching(Review::open_exclusive(&draft, select(chosen)?)?)?, force)
        }
        ChangesAction::Discard { paths } => {
            let review =
                matching(Review::open_exclusive(&draft, select(ChosenChanges { paths, ignored: false })?)?)?;
            print(format!("discarded {}\n", count(review.discard()?, "change")))
        }
    }
}

fn within(folder: &Path, path: &Path) -> Result<PathBuf> {
    let whole = normalize(&folder.join(path));
    let inner = whole.strip_prefix(folder).map(Path::to_owned);
    inner.map_err(|_| {
        Error::new(format!("{} is outside this folder", name(path))).or_kind(ErrorKind::InvalidInput)
    })
}

fn matching(review: Review) -> Result<Review> {
    match review.unmatched() {
        None => Ok(review),
        Some(path) => {
            let error = Error::new(format!("the draft has no change at {}", name(path)));
            Err(error.hint("`sandboxctl changes list` shows what it has").or_kind(ErrorKind::NotFound))
        }
    }
}

fn list(draft: &Draft, review: &Review, as_json: bool) -> Result<u8> {
    if as_json {
        let changes = review.changes().map(|change| to_json(review, change)).collect();
        print(listing(draft.folder(), changes, &review.refs(), &review.left_out))?;
    } else {
        let files = review.changes().map(|change| file_row(review, change));
        print(table(files.chain(review.refs().iter().map(ref_row)).collect()))?;
        note_left_out(&review.left_out);
    }
    remarks(review).into_iter().for_each(note);
    review.divergence().into_iter().for_each(note);
    Ok(0)
}

/// What `apply` leaves where it is, and no row of a listing shows.
pub fn remarks(review: &Review) -> Vec<String> {
    let mut lines = Vec::new();
    let unseen = Vec::from_iter(review.unseen());
    if !unseen.is_empty() {
        lines.push(format!(
            "the host has made or changed {} in a folder that the draft removed or renamed, and that stays: {}",
            count(unseen.len(), "path"),
            first_names(&unseen)
        ));
    }
    let inner = review.changes().filter(|change| change.hold == Some(Hold::Repository));
    let inner = inner.filter(|change| change.kind() != ChangeKind::Deleted).map(|it| it.path().to_owned());
    let stranded = review.stranded().into_iter().map(|folder| Path::new(".git").join(folder));
    let repositories = Vec::from_iter(inner.chain(stranded));
    if !repositories.is_empty() {
        lines.push(format!(
            "commits in {} are never applied, and stay in the draft until it is discarded. To take them out: \
             sandboxctl exec --here --review -- git -C FOLDER bundle create - --all > FILE",
            first_names(&repositories)
        ));
    }
    lines
}

fn first_names(paths: &[impl AsRef<Path>]) -> String {
    let names = Vec::from_iter(paths.iter().take(3).map(|path| name(path.as_ref()))).join(", ");
    if paths.len() > 3 { names + ", ..." } else { names }
}

fn listing(folder: &Path, changes: Vec<Value>, refs: &[RefChange], left_out: &[PathBuf]) -> String {
    let whole =
        json!({ "folder": to_text(folder), "changes": changes, "refs": refs, "ignored": left_out.len() });
    format!("{whole}\n")
}

fn to_json(review: &Review, change: &FileChange) -> Value {
    let [old_mode, mode] = change.modes().map(|mode| mode.map(|mode| format!("{mode:03o}")));
    let mut object = json!({
        "path": to_text(change.path()),
        "status": change.kind(),
        "type": change.node_kind(),
        "from": change.old_path().map(to_text),
        "mode": mode,
        "old_mode": old_mode,
        "target": review.target(change).as_deref().map(to_text),
        "held": change.hold,
        "ignored": change.is_ignored.then_some(true),
    });
    object.as_object_mut().expect("made above").retain(|_, value| !value.is_null());
    object
}

pub fn file_row(review: &Review, change: &FileChange) -> Vec<String> {
    let status = match change.kind() {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
        ChangeKind::Renamed => "renamed",
    };
    let mut text =
        change.old_path().map(|old| format!("{} => ", name(old))).unwrap_or_default() + &name(change.path());
    if change.node_kind() == NodeKind::Folder {
        text.push('/');
    }
    if let Some(target) = review.target(change) {
        text += &format!(" -> {}", name(&target));
    }
    if let [Some(old), Some(new)] = change.modes()
        && old != new
    {
        text += &format!(" (mode {old:03o} to {new:03o})");
    }
    text.extend(change.hold.map(|hold| format!(" ({})", reason(hold))));
    vec![status.into(), text]
}

pub fn ref_row(change: &RefChange) -> Vec<String> {
    let short = |value: &str| value.strip_prefix("ref: ").map_or_else(|| value[..10].to_owned(), escape);
    let old = change.old.as_deref().map_or("new".into(), short);
    let conflict = if change.conflict { " (the host has moved it too)" } else { "" };
    vec!["git".into(), format!("{}: {old} => {}{conflict}", escape(&change.name), short(&change.new))]
}

fn reason(hold: Hold) -> &'static str {
    match hold {
        Hold::Repository => "a git folder is never applied",
        Hold::Special => "a FIFO, a socket or a path this deep is never applied",
        Hold::Conflict => "the host has changed it too",
        Hold::RunsUnasked => "host tools run it unasked, so it is applied only when named",
    }
}

fn note_left_out(paths: &[PathBuf]) {
    if !paths.is_empty() {
        let names = first_names(paths);
        note(format_args!(
            "left out {} that git ignores ({names}); --ignored adds them",
            count(paths.len(), "path")
        ));
    }
}

/// On a terminal, a file's own escape sequences could hide its lines.
fn print_patch(patch: &[u8]) -> Result<u8> {
    if !io::stdout().is_terminal() {
        return print(patch);
    }
    let line = |line: &str| Vec::from_iter(line.split('\t').map(escape)).join("\t");
    print(Vec::from_iter(String::from_utf8_lossy(patch).split('\n').map(line)).join("\n"))
}

fn diff(review: &Review) -> Result<u8> {
    let mut status = 0;
    for change in review.changes() {
        match review.patch(change) {
            Ok(patch) => print_patch(&patch)?,
            Err(error) => {
                note(format_args!("error: cannot show {}: {error}", name(change.path())));
                status = 1;
                continue;
            }
        };
    }
    // After the patch, where a person sees them.
    for change in review.changes().filter(|change| change.hold == Some(Hold::Conflict)) {
        note(format_args!(
            "conflict: {}: the host has changed it too, and this patch undoes that",
            name(change.path())
        ));
    }
    let moved = Vec::from_iter(review.refs().iter().filter(|it| it.has_commit()).map(|it| escape(&it.name)));
    if !moved.is_empty() {
        note(format_args!(
            "the patch shows the files as they are checked out. `apply` also brings over {}, whose commits can hold \
             something else. To read those: sandboxctl changes diff --commits",
            moved.join(", ")
        ));
    }
    remarks(review).into_iter().for_each(note);
    Ok(status)
}

fn apply(review: Review, force: bool) -> Result<u8> {
    let left_out = review.left_out.clone();
    let remarks = remarks(&review);
    let applied = review.apply(force)?;
    print(format!("applied {}\n", count(applied.files + applied.refs.len(), "change")))?;
    note_left_out(&left_out);
    for (change, hold) in applied.held.iter().filter_map(|change| Some((change, change.hold?))) {
        note(format_args!("not applied: {}: {}", name(change.path()), reason(hold)));
    }
    for (path, error) in &applied.failed {
        note(format_args!("not applied: {}: {error}", name(path)));
    }
    remarks.into_iter().for_each(note);
    if let Some(backup) = &applied.backup {
        note(format_args!("the host's versions are kept in {}", name(backup)));
    }
    if applied.kept_head {
        note(
            "the host's HEAD has moved meanwhile, so it stays where it is. The draft's commits are on their own \
             branch, and its files are uncommitted changes here",
        );
    }
    if let Some(error) = applied.refs_error {
        let lines = Vec::from_iter(error.message.lines().map(escape)).join("\n");
        note(format_args!("not applied: the commits: {lines}"));
        if !applied.is_refused {
            return Err(Error::new("the commits stay in the draft").maybe_hint(error.hint));
        }
    }
    if applied.is_refused {
        let hint =
            "`changes discard PATH` keeps the host's version, and `changes apply --force PATH` the draft's";
        return Err(Error::new("some changes stay in the draft").hint(hint));
    }
    Ok(0)
}

/// A path that a sandbox chose, made safe to show.
fn name(path: &Path) -> String {
    escape(&to_text(path))
}

/// Also escapes the characters that reverse the order in which text is shown.
fn escape(text: &str) -> String {
    let is_bidi = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    printable(text)
        .chars()
        .map(|c| if is_bidi(c) { c.escape_unicode().to_string() } else { c.to_string() })
        .collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
