//! The host commits, switches or collects garbage while there is a draft.

use super::*;

#[test]
fn staging_lasts_through_the_hosts_commits_switches_and_gc() {
    for (folder, format) in [("project", "sha1"), ("project/sub", "sha1"), ("project", "sha256")] {
        let home = repository().env("GIT_DEFAULT_HASH", format);
        host(
            &home,
            "rm -rf .git; git init -q; echo c >sub/c; echo d >sub/d; git add .; git commit -qm first",
        );
        // The draft's index starts with this in it.
        host(&home, "echo early >sub/d; git add sub/d");
        let inside =
            |script: &str| in_folder(&home, folder, &["exec", "--here", "--review", "bash", "-ec", script]);
        inside(&format!(
            "cd {}; echo staged | tee -a b new; git add b new; echo more >>b; git rm -q c; touch soon; git add -N soon
            git update-index --index-version 4",
            home.path("project/sub")
        ));
        for moved in [
            "echo 2 | tee -a a sub/d sub/e; git add .; git commit -qm second",
            "git switch -qc older HEAD~; git update-index --split-index",
            "git switch -q main; git gc -q --prune=now",
        ] {
            host(&home, moved);
            let status = inside("git status --porcelain; git show :sub/b; git fsck --no-dangling");
            assert_eq!(
                status, "MM sub/b\nD  sub/c\nA  sub/new\n A sub/soon\nb\nstaged\n",
                "{folder}: {moved}"
            );
        }
        inside("git commit -qm drafted");
        in_folder(&home, folder, &["changes", "apply"]);
        let shown = host(&home, "git show --format=%s --name-only; git status --short");
        assert_eq!(shown, "drafted\n\nsub/b\nsub/c\nsub/new\n M sub/b\n?? sub/soon\n");
    }
}

#[test]
fn staging_that_cannot_be_carried_over_is_reported() {
    let home = repository();
    draft(&home, "echo 1 >new; git add new; git update-index --split-index");
    host(&home, "git commit -q --allow-empty -m second");
    let ran = home.bash(&REVIEW, "git status --short").fails(0, "could not be carried over");
    assert_eq!(ran.stdout, "?? new\n");
}

#[test]
fn gc_on_either_side_moves_no_branch() {
    for in_draft in ["git branch -qD old", "git branch -qD old; git gc -q"] {
        let home = repository();
        host(&home, "git branch old; git pack-refs --all; echo 2 >>a; git commit -qam second");
        draft(&home, in_draft);
        host(&home, "git gc -q");
        assert_eq!(changes(&home, &["list"]).ok(), "");
        let state = "git log --format=%s; git branch; git status --short; git fsck --no-dangling";
        assert_eq!(draft(&home, state), "second\nfirst\n* main\n");
        host(&home, "echo 3 >>a; git commit -qam third; git branch new; git gc -q");
        assert_eq!(draft(&home, state), "third\nsecond\nfirst\n* main\n  new\n");
    }
}

#[test]
fn the_hosts_new_objects_show_in_folders_that_the_drafts_gc_removed() {
    let home = repository();
    // With so many, each new object shares its folder with an old one.
    host(&home, "seq 3000 | split -l 1 -a 4 - sub/n; git add .; git -c gc.auto=0 commit -qm many");
    draft(&home, "git gc -q");
    host(&home, "echo 2 >>a; git -c gc.auto=0 commit -qam third");
    assert_eq!(draft(&home, "git show --format=%s --name-only; git status --short"), "third\n\na\n");
}

#[test]
fn a_draft_whose_commits_are_behind_is_told_how_to_catch_up() {
    for (branch, moved) in [("main", "true"), ("work", "true"), ("main", "git switch -qc other")] {
        let home = repository();
        draft(
            &home,
            &format!("git checkout -qB {branch}; echo 1 >>sub/b; git commit -qam drafted; echo 1 >loose"),
        );
        host(&home, &format!("{moved}; echo 2 | tee -a a later; git add .; git commit -qm second"));
        let cause = "which the draft's HEAD does not build on";
        changes(&home, &["list"]).fails(0, cause);
        let mut client = home.mcp(&REVIEW);
        let told = succeeded(client.call("shell", json!({ "command": "git log --format=%s" })));
        assert_eq!(told["stdout"], "drafted\nfirst\n");
        assert_eq!(client.call("shell", json!({ "command": "true" })).get("notice"), None);
        drop(client);

        let advice = told["notice"].as_str().unwrap().split('`').nth(1).unwrap();
        home.bash(&REVIEW, advice).fails(0, cause);
        let after = home.bash(&REVIEW, "git log --format=%s; git status -sb").exits(0);
        let expected = format!("drafted\nsecond\nfirst\n## {branch}\nA  loose\n");
        assert_eq!(after.stdout, expected);
        assert!(!after.stderr.contains(cause), "{after:?}");
        changes(&home, &["apply"]).exits(0);
        assert_eq!(host(&home, &format!("git log --format=%s {branch}")), "drafted\nsecond\nfirst\n");
        assert_eq!(host(&home, "cat a later sub/b loose"), "a\n2\n2\nb\n1\n1\n");
    }
}

#[test]
fn apply_never_switches_the_host_away_from_its_newer_work() {
    let home = repository();
    draft(&home, "git switch -q --detach; echo 1 >>sub/b; git commit -qam drafted");
    host(&home, "echo 2 >>a; git commit -qam second");
    changes(&home, &["apply"]).fails(1, "make a branch inside the draft with `git switch -c`");
    draft(&home, "git switch -qc work");
    changes(&home, &["apply"]).fails(0, "so it stays where it is");
    assert_eq!(host(&home, LOG), "second Ada Lovelace\nfirst Ada Lovelace\n## main\n M sub/b\n");
    assert_eq!(host(&home, "git log --format=%s work"), "drafted\nfirst\n");
}

#[test]
fn a_branch_that_both_have_moved_is_applied_after_the_hints_rebase() {
    let home = repository();
    draft(&home, "echo 1 | tee -a sub/b new; git add .; git commit -qm drafted");
    host(&home, "echo 2 >>a; git commit -qam second");
    let said = changes(&home, &["apply"]).fails(1, "the host has moved refs/heads/main too").stderr;
    let (_, hint) = said.split_once("hint: rebase inside the draft with `").expect(&said);
    draft(&home, hint.split('`').next().unwrap());
    changes(&home, &["apply"]).exits(0);
    assert_eq!(host(&home, "git log --format=%s; git status --short"), "drafted\nsecond\nfirst\n");
    assert_eq!(host(&home, "cat a sub/b new"), "a\n2\nb\n1\n1\n");
}
