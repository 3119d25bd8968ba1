//! Git inside a draft, and on what comes out of one.

mod host_moves;
mod left_behind;

use super::*;

const LOG: &str = "git log --format='%s %an'; git status --short --branch";

fn repository() -> Home {
    let home = Home::new();
    home.write(
        ".gitconfig",
        "[user]\nname = Ada Lovelace\nemail = ada@example.org\n[init]\ndefaultBranch = main",
    );
    host(
        &home,
        "git init -q; mkdir sub; echo a >a; echo b >sub/b; echo '*.log' >.gitignore; git add .; git commit -qm first",
    );
    home
}

fn in_folder(home: &Home, folder: &str, args: &[&str]) -> String {
    home.sandboxctl(args).current_dir(home.path(folder)).run().exits(0).stdout
}

#[test]
fn commits_branches_and_stashes_come_over() {
    let home = repository();
    let script = "git status --short; git switch -qc work; echo 1 >>a; git stash -q; git mv sub lib; git commit -qm moved
        git tag -am release v1; echo 2 >new; git add new; git commit -qm added; git repack -q; echo 3 >>new";
    assert_eq!(draft(&home, script), "");
    assert_eq!(host(&home, LOG), "first Ada Lovelace\n## main\n");
    assert_has(&changes(&home, &["list"]).ok(), "HEAD: refs/heads/main => refs/heads/work");
    changes(&home, &["apply"]).ok();
    let expected = "added Ada Lovelace\nmoved Ada Lovelace\nfirst Ada Lovelace\n## work\n M new\n";
    assert_eq!(host(&home, LOG), expected);
    assert_eq!(draft(&home, LOG), expected);
    assert_eq!(host(&home, "git fsck; git tag; git stash pop -q; cat a"), "v1\na\n1\n");
}

#[test]
fn a_discarded_file_does_not_arrive_in_a_commit() {
    for (then, options, files) in
        [("git commit -qam dropped", &[][..], "good\n"), ("true", &["--force"], "bad\ngood\n")]
    {
        let home = repository();
        draft(&home, "git switch -qc work; echo 1 >good; echo 2 >bad; git add -A; git commit -qm both");
        changes(&home, &["discard", "bad"]).ok();
        changes(&home, &["apply"]).fails(1, "refs/heads/work still changes bad, which you discarded");
        assert_eq!(host(&home, "git branch; cat good"), "* main\n1\n");
        draft(&home, then);
        changes(&home, &[&["apply"], options].concat()).exits(0);
        assert_eq!(host(&home, "git diff --name-only main work"), files);
    }
}

#[test]
fn a_draft_follows_the_hosts_commits_and_never_drops_one() {
    let home = repository();
    draft(&home, "echo 1 >new; git add new");
    host(&home, "echo 2 >>a; git commit -qam second");
    assert_eq!(draft(&home, "git status --short; git commit -qm drafted"), "A  new\n");
    host(&home, "echo 3 >>a; git commit -qam third");
    changes(&home, &["apply"]).fails(1, "the host has moved refs/heads/main too");
    assert_eq!(host(&home, "git log --format=%s"), "third\nsecond\nfirst\n");
    draft(&home, "git branch rescued");
    changes(&home, &["discard", ".git"]).ok();
    assert_eq!(draft(&home, "git log --format=%s; git branch"), "third\nsecond\nfirst\n* main\n");
}

#[test]
fn git_works_in_a_subfolder_and_in_a_linked_worktree() {
    let home = repository();
    host(&home, "git worktree add -q ../linked; echo canary >untracked");
    let script = "set -e; git status --short; test ! -e ../untracked; echo 1 >>b; git stash -q; git stash pop -q; touch x.log
        git add -A; git commit -qm changed; git switch -qc other; git switch -q -; git branch -qd other";
    for folder in ["project/sub", "linked/sub"] {
        assert_eq!(in_folder(&home, folder, &["exec", "--here", "--review", "bash", "-c", script]), "");
        assert_has(&in_folder(&home, folder, &["changes", "diff"]), "+++ b/sub/b");
        in_folder(&home, folder, &["changes", "apply"]);
    }
    assert_eq!(host(&home, LOG), "changed Ada Lovelace\nfirst Ada Lovelace\n## main\n?? untracked\n");
    let script = "echo 2 >>a; git commit -qam top; git status --short";
    assert_eq!(in_folder(&home, "linked", &["exec", "--here", "--review", "bash", "-ec", script]), "");
    in_folder(&home, "linked", &["changes", "apply"]);
    assert_eq!(
        host(&home, "cd ../linked; git log --format=%s; git status -sb"),
        "top\nchanged\nfirst\n## linked\n"
    );
}

#[test]
fn nothing_that_git_would_run_comes_over() {
    let home = repository();
    let canary = home.path("ran");
    let hook = format!("#!/bin/sh\ntouch {canary}\n");
    home.script("project/scripts/hook", "#!/bin/sh\n");
    host(
        &home,
        "git config include.path ../included; ln -s ../../scripts/hook .git/hooks/reference-transaction",
    );
    let before = host(&home, "cat .git/config; ls .git/hooks .git/objects/info");
    let script = format!(
        "echo 1 >>a; git commit -qam changed; printf '{hook}' | tee scripts/hook .git/hooks/post-index-change >evil
        chmod +x evil .git/hooks/*; echo /tmp >.git/objects/info/alternates; git config core.fsmonitor ./evil
        printf '[core]\nfsmonitor = ./evil' >included"
    );
    draft(&home, &script);
    assert_eq!(
        listed(&home, &[]),
        ["modified a", "added evil", "added included runs_unasked", "modified scripts/hook runs_unasked"]
    );
    changes(&home, &["apply"]).exits(0);
    assert_eq!(host(&home, "cat .git/config; ls .git/hooks .git/objects/info"), before);
    assert_eq!(
        host(&home, "git status >/dev/null; git branch more; git log --format=%s"),
        "changed\nfirst\n"
    );
    assert!(!std::path::Path::new(&canary).exists());
    // The control: once named, the hook is applied, and git does run it.
    changes(&home, &["apply", "scripts/hook"]).exits(0);
    host(&home, &format!("git branch again; test -e {canary}"));
}

#[test]
fn an_object_under_a_false_name_is_refused() {
    let home = repository();
    let script = r#"echo good >new; git add new; git commit -qm added
        file() { echo .git/objects/${1:0:2}/${1:2}; }
        cp -f $(file $(echo evil | git hash-object -w --stdin)) $(file $(git rev-parse HEAD:new))"#;
    draft(&home, script);
    changes(&home, &["apply"]).fails(1, "the commits stay in the draft");
    assert_eq!(host(&home, "git log --format=%s; git fsck --no-dangling"), "first\n");
}

#[test]
fn a_tracked_file_is_listed_whatever_the_draft_ignores() {
    let home = repository();
    draft(&home, "echo '*' >sub/.gitignore; echo 1 | tee sub/b sub/new");
    assert_eq!(listed(&home, &[]), ["modified sub/b"]);
}

#[test]
fn git_applies_the_patch_of_random_changes() {
    // Git keeps no empty folder, and of a mode only whether the owner may run the file.
    let files = r"find . -type f -printf '%p %M\n' -o -type l -printf '%p %l\n' | sed 's/\(-rw.\)......$/\1/' | sort
        find . -type f -exec cksum {} + | sort";
    let mut choices = seeded(18);
    for round in 0..6 * setting("SANDBOXD_TEST_CASES", 1) {
        let home = random::twins(choices.u64(..));
        random::change_both(&home, choices.u64(..));
        host(&home, "cp -a . ../patched; find ../patched -mindepth 1 -type d -empty -delete");
        let patch = home.write("patch", changes(&home, &["diff"]).ok());
        let patched = host(&home, &format!("cd ../patched; git apply --whitespace=nowarn {patch}; {files}"));
        assert_eq!(patched, host(&home, &format!("cd ../direct; {files}")), "round {round}");
    }
}
