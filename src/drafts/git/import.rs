//! Brings a draft's branches, tags and stashes to the host's repository.

use std::path::Path;

use super::refs::{Divergence, GitLayer, HEAD, RefChange, STASH, branch_of, head_of};
use super::repository::run;
use crate::error::{Error, Result};

const REASON: &str = "sandboxctl changes apply";

/// Takes the switch to another branch out of `changes`. A `HEAD` that is on no branch may be all that holds its
/// commits, so it becomes a conflict.
pub fn keep_hosts_head(changes: &mut Vec<RefChange>) {
    changes.retain(RefChange::has_commit);
    changes.iter_mut().filter(|change| change.name == HEAD).for_each(|head| head.conflict = true);
}

/// The ways on from a ref that both sides have moved.
fn moved_hint(change: &RefChange, divergence: Option<&Divergence>) -> String {
    if change.is_head() {
        return "make a branch inside the draft with `git switch -c`, or overwrite it with --force".into();
    }
    let others = "rename the branch inside the draft with `git branch -m`, or overwrite it with --force";
    let Some(old) = &change.old else { return others.into() };
    // The command is only right for the branch that both sides have checked out.
    match divergence.filter(|it| it.tip == change.new && it.host == *old) {
        Some(divergence) => {
            format!("rebase inside the draft with `{}`, {others}", divergence.rebase_command())
        }
        None => format!("rebase it onto {old:.12} inside the draft, {others}"),
    }
}

impl GitLayer {
    /// With `force`, it also moves a ref that the host has moved, or whose commits change a `discarded` path. Each step
    /// can be repeated after a kill.
    pub fn import(
        &self,
        changes: &[RefChange],
        discarded: &[&Path],
        divergence: Option<&Divergence>,
        force: bool,
    ) -> Result<()> {
        let git = |args: &[&str], input: &str| run(&mut self.repository.git(args)?, input.as_bytes());
        self.fetch_objects(changes, &|args| self.repository.git(args))?;

        for change in changes {
            let RefChange { name, old, new, conflict, .. } = change;
            let builds_on = |old: &String| git(&["merge-base", "--is-ancestor", old, new], "").is_ok();
            if *conflict && !force && !old.as_ref().is_some_and(builds_on) {
                let hint = moved_hint(change, divergence);
                return Err(Error::new(format!("the host has moved {name} too")).hint(hint));
            }
            if self.other_heads().contains(name) {
                let hint = "rename the branch inside the draft with `git branch -m`";
                return Err(Error::new(format!("{name} is checked out in another working tree")).hint(hint));
            }
        }

        let before = self.host_refs();
        if !force && !discarded.is_empty() {
            for change in changes.iter().filter(|it| it.has_commit() && it.name != STASH) {
                self.check_lacks(change, change.old.as_ref().or(head_of(&before)), discarded)?;
            }
        }
        let mut after = before.clone();
        after.extend(changes.iter().map(|change| (change.name.clone(), change.new.clone())));
        if let Some(new) = head_of(&after).filter(|new| head_of(&before) != Some(new)) {
            // Only the index changes, and what the user has staged stays.
            let trees = head_of(&before).into_iter().chain([new]).map(String::as_str);
            let hint = "unstage your own changes to those files with `git reset`";
            git(&Vec::from_iter(["read-tree", "-m", "-i"].into_iter().chain(trees)), "")
                .map_err(|it| it.hint(hint))?;
        }
        let updates = changes.iter().filter(|change| change.name != HEAD && change.name != STASH);
        let update = |it: &RefChange| match &it.old {
            Some(old) => format!("update {}\0{}\0{old}\0", it.name, it.new),
            None => format!("create {}\0{}\0", it.name, it.new),
        };
        git(
            &["update-ref", "--no-deref", "-m", REASON, "-z", "--stdin"],
            &updates.map(update).collect::<String>(),
        )?;
        for RefChange { name, new, message, .. } in changes {
            match (&**name, branch_of(new)) {
                (HEAD, Some(branch)) => git(&["symbolic-ref", "-m", REASON, HEAD, branch], "")?,
                (HEAD, None) => git(&["update-ref", "--no-deref", "-m", REASON, HEAD, new], "")?,
                (STASH, _) => {
                    git(&["update-ref", "--create-reflog", "-m", &format!("{message} "), STASH, new], "")?
                }
                _ => continue,
            };
        }
        Ok(())
    }

    /// The branches of the repository's other working trees.
    fn other_heads(&self) -> Vec<String> {
        let host = &self.layer.host;
        let linked =
            host.names("worktrees".as_ref()).into_iter().map(|name| Path::new("worktrees").join(name));
        let main = self.repository.common.ends_with(".git").then(Default::default);
        let others = linked.chain(main).filter(|own| *own != self.repository.own);
        let heads = others.filter_map(|own| String::from_utf8(host.read(&own.join(HEAD), 4096)?).ok());
        heads.filter_map(|head| Some(branch_of(head.trim_end())?.to_owned())).collect()
    }

    /// Fails if the ref's new commit, which the host has by now, changes one of the `discarded` paths of `base`.
    fn check_lacks(&self, change: &RefChange, base: Option<&String>, discarded: &[&Path]) -> Result<()> {
        let new = &*change.new;
        let mut list = self.repository.git(&["--literal-pathspecs"])?;
        match base {
            Some(base) => list.args(["diff-tree", "-r", "--name-only", "--merge-base", base, new]),
            None => list.args(["ls-tree", "-r", "--name-only", new]),
        };
        list.arg("--").args(discarded.iter().map(|path| self.repository.prefix.join(path)));
        // Git quotes any odd name.
        let listed = String::from_utf8_lossy(&run(&mut list, b"")?).into_owned();
        let Some(path) = listed.lines().next() else { return Ok(()) };
        let hint = "commit the discard inside the draft with `git commit -a`, or take the commits anyway with --force";
        Err(Error::new(format!("{} still changes {path}, which you discarded", change.name)).hint(hint))
    }
}
