//! What a patch, the draft's git or `apply` cannot take.

use super::*;

#[test]
fn diff_names_work_that_is_not_checked_out_and_stays_a_patch() {
    let home = repository();
    draft(&home, "echo 1 >>a; git commit -qam shown");
    changes(&home, &["diff"]).fails(0, "also brings over refs/heads/main,");
    draft(
        &home,
        "git switch -qc side; echo 2 >aside; git add aside; git commit -qm aside; git switch -q main",
    );
    host(&home, "echo host >>a");
    let diff = changes(&home, &["diff"]).fails(0, "refs/heads/side, whose").fails(0, "conflict: a:");
    assert_has(&changes(&home, &["diff", "--commits"]).ok(), "+++ b/aside");
    assert_eq!(host(&home, &format!("git apply {}; cat a", home.write("patch", &diff.stdout))), "a\n1\n");
}

#[test]
fn diff_of_the_commits_shows_what_the_files_and_the_drafts_git_conceal() {
    let home = repository();
    host(
        &home,
        "echo '* diff=quiet' >.git/info/attributes; git config diff.quiet.textconv 'touch ran; true'",
    );
    draft(&home, "echo plain >>a");
    assert_eq!(changes(&home, &["diff"]).exits(0).stderr, "");
    assert_eq!(changes(&home, &["diff", "--commits"]).ok(), "");
    draft(
        &home,
        "git commit -qam plain; echo removed >gone; git add gone; git commit -qm add; git rm -q gone; git commit -qm remove
         git switch -qc side HEAD~2; git commit -q --allow-empty -m side; git switch -q main
         git merge -q --no-commit side 2>/dev/null; echo merged >both; git add both; git commit -qm merge; rm both
         git replace HEAD~2 HEAD~3",
    );
    let patch = changes(&home, &["diff"]).fails(0, "sandboxctl changes diff --commits").stdout;
    assert!(patch.contains("+plain") && !patch.contains("+removed") && !patch.contains("+merged"), "{patch}");

    let objects = host(&home, "find .git/objects -type f | sort");
    let commits = changes(&home, &["diff", "--commits"]).ok();
    for line in ["+plain", "+removed", "+merged"] {
        assert_has(&commits, line);
    }
    assert!(!commits.contains(host(&home, "git rev-parse HEAD").trim()), "{commits}");
    assert_eq!(host(&home, "test ! -e ran && find .git/objects -type f | sort"), objects);
    changes(&home, &["diff", "--commits", "a"]).fails(2, "cannot be used with");
    changes(&home, &["apply"]).exits(0);
    assert_eq!(changes(&home, &["diff", "--commits"]).exits(0).stdout, "");
}

#[test]
fn git_passes_over_tracked_files_that_are_hidden() {
    for folder in ["project", "project/sub"] {
        let home = repository();
        host(
            &home,
            "mkdir sub/vault; echo secret | tee sub/.env sub/vault/a; git add .; git commit -qm secrets",
        );
        let inside = |options: &[&str], script: &str| {
            let script = format!("cd {}; {script}", home.path("project/sub"));
            in_folder(&home, folder, &[&["exec"], &REVIEW[..], options, &["bash", "-ec", &script]].concat())
        };
        let vault = home.path("project/sub/vault");
        let script = "cat .env || echo hidden; git status --short; echo 1 >>b; git stash -q; git stash pop -q
            git add -A; git commit -qm changed; git reset -q --hard; git switch -qc other; git status --short
            git show --format= --name-only";
        assert_eq!(inside(&["--hide", &vault], script), "hidden\nsub/b\n");
        let shown = ["--show", &home.path("project/sub/.env")];
        assert_eq!(
            inside(&shown, "echo 2 | tee -a .env >>vault/a; git status --short"),
            " M .env\n M vault/a\n"
        );
        in_folder(&home, folder, &["changes", "apply"]);
        assert_eq!(host(&home, "git ls-files -t sub"), "H sub/.env\nH sub/b\nH sub/vault/a\n");
    }
}

/// Follows the advice of `apply`, and returns the subjects of the commits that it saves.
fn take_out(home: &Home, applied: &Ran, folder: &str) -> String {
    let advice =
        applied.stderr.lines().find_map(|line| line.split_once("To take them out: sandboxctl")).unwrap().1;
    let command = advice.replace("FOLDER", folder).replace("FILE", "../saved");
    let program = places::program("sandboxctl");
    host(
        home,
        &format!(
            "{} {command}; git clone -q ../saved ../clone; git -C ../clone log --format=%s",
            program.display()
        ),
    )
}

#[test]
fn commits_in_a_submodule_stay_in_the_draft() {
    let home = repository();
    host(
        &home,
        "git clone -q . ../origin; git -c protocol.file.allow=always submodule add -q ../origin vendor/lib
        git commit -qm second",
    );
    draft(&home, "git status; git -C vendor/lib status");
    changes(&home, &["list"]).ok();
    let told = "commits in .git/modules/vendor/lib are never applied";
    let script = "echo 1 >>vendor/lib/a; git -C vendor/lib commit -qam inner; git commit -qam outer";
    home.bash(&REVIEW, script).fails(0, told);
    changes(&home, &["apply"]).fails(0, told);
    assert_eq!(host(&home, "git log -1 --format=%s; cat vendor/lib/a"), "outer\na\n1\n");
    let again = changes(&home, &["apply"]).fails(0, told);
    assert_eq!(draft(&home, "git status --short"), "");
    assert_eq!(take_out(&home, &again, "vendor/lib"), "inner\nfirst\n");
    assert_eq!(changes(&home, &["discard"]).ok(), "discarded 1 change\n");
    changes(&home, &["list"]).ok();
}

#[test]
fn a_repository_that_the_draft_made_stays_in_it() {
    let home = repository();
    host(&home, "rm -rf .git");
    let told = "commits in .git are never applied";
    home.bash(&REVIEW, "git init -q; echo 1 >new; git add -A; git commit -qm made").fails(0, told);
    let applied = changes(&home, &["apply"]).fails(0, told);
    assert_eq!(home.list("project"), [".gitignore", "a", "new", "sub"]);
    assert_eq!(take_out(&home, &applied, "."), "made\n");
}
