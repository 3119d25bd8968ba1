//! The host changes the project too, or `apply` is cut short.

use nix::sys::signal::Signal;

use super::*;

/// Where `apply --force` says that it has kept the host's files.
#[track_caller]
fn backup(forced: &Ran) -> &str {
    let folder = forced.stderr.lines().find_map(|line| line.strip_prefix("the host's versions are kept in "));
    folder.unwrap_or_else(|| panic!("{forced:?}"))
}

#[test]
fn a_file_that_the_host_has_changed_since_is_refused() {
    let home = Home::new();
    host(&home, "mkdir gone; for name in both early touched removed read gone/old; do echo old >$name; done");
    draft(&home, "echo draft | tee both touched removed new; rm -r gone; touch read");
    host(&home, "echo host | tee both early new gone/later read; touch touched; rm removed");
    assert_eq!(draft(&home, "cat read; echo draft >>early"), "host\n");

    let refused = changes(&home, &["apply"]).fails(1, "not applied: both: the host has changed it too");
    assert_eq!(refused.stdout, "applied 3 changes\n");
    assert_eq!(
        host(&home, "cat both new gone/* early touched read"),
        "host\nhost\nhost\nhost\ndraft\ndraft\nhost\n"
    );
    let left = ["modified both", "modified new", "added removed"];
    assert_eq!(listed(&home, &[]), left.map(|change| format!("{change} conflict")));

    changes(&home, &["apply", "both"]).fails(1, "some changes stay in the draft");
    let mut from_below = home.sandboxctl(&["changes", "apply"]);
    from_below.current_dir(home.path("project/gone")).run().fails(1, "this folder has no draft, but");
    let forced = changes(&home, &["apply", "--force", "both"]).exits(0);
    assert_eq!(std::fs::read_to_string(format!("{}/both", backup(&forced))).unwrap(), "host\n");
    changes(&home, &["discard", "new"]).ok();
    assert_eq!(draft(&home, "cat both new"), "draft\nhost\n");
    assert_eq!(home.read("project/both"), "draft\n");
}

#[test]
fn what_the_host_puts_in_a_folder_that_the_draft_removed_is_never_deleted() {
    let folders = "deleted filed remade renamed";
    let script =
        "mv renamed lib; rm -r deleted filed remade; mkdir remade; echo draft | tee filed remade/own";
    // A server notes the host's files only at its next call, which here is after the host's changes.
    for is_served in [false, true] {
        let home = Home::new();
        host(
            &home,
            &format!(
                "for f in {folders}; do mkdir $f ../$f; echo old $f >$f/old; echo host >../$f/file; done"
            ),
        );
        let mut server = is_served.then(|| home.mcp(&REVIEW));
        match &mut server {
            Some(server) => server.shell(script),
            None => draft(&home, script),
        };
        // One is a copy of a file that the draft has moved, and the moved folders' files are older than the draft.
        host(
            &home,
            &format!("for f in {folders}; do cp $f/old $f/later; mkdir $f/empty; mv ../$f $f/moved; done"),
        );
        let kept = format!("for f in {folders}; do cat $f/later $f/moved/file; ls -d $f/empty; done");
        let before = host(&home, &kept);
        draft(&home, "true");

        let expected = [
            "deleted deleted/old",
            "modified filed",
            "deleted filed/old",
            "renamed renamed/old lib/old",
            "deleted remade/old",
            "added remade/own",
        ];
        assert_eq!(listed(&home, &[]), expected);
        assert!(!changes(&home, &["diff"]).fails(0, "made or changed 12 paths").stdout.contains("later"));
        changes(&home, &["apply", "--force", "renamed/later"]).fails(0, "and that stays: renamed/later");
        for _ in 0..2 {
            changes(&home, &["apply", "--force", "--ignored"])
                .fails(1, "not applied: filed: the host's folder holds files that stay");
            assert_eq!(host(&home, &kept), before);
        }
        assert_eq!(host(&home, "ls */old remade/own"), "lib/old\nremade/own\n");
        host(&home, "mv filed/* ..");
        changes(&home, &["apply"]).ok();
        assert_eq!(home.read("project/filed"), "draft\n");
        assert_eq!(draft(&home, TREE), host(&home, TREE));
    }
}

#[test]
fn force_keeps_a_copy_of_each_file_of_the_hosts_that_it_replaces() {
    let home = Home::new();
    host(&home, "mkdir src; echo old >src/edited; echo same >src/same");
    draft(&home, "mv src lib; echo draft | tee lib/new link");
    host(&home, "echo host >src/edited; mkdir lib; echo new >lib/new; ln -s target link");
    let forced = changes(&home, &["apply", "--force"]).exits(0);
    assert_eq!(host(&home, "ls; cat lib/* link"), "lib\nlink\nold\ndraft\nsame\ndraft\n");
    let script = format!("cd {}; grep -r . | sort; readlink link", backup(&forced));
    assert_eq!(host(&home, &script), "lib/new:new\nsrc/edited:host\ntarget\n");
}

#[test]
fn diff_names_conflicts_apart_from_the_patch() {
    let home = Home::new();
    host(&home, "echo old | tee both mine");
    draft(&home, "echo draft | tee both mine");
    changes(&home, &["diff"]).ok();
    host(&home, "echo host >both");
    let diff = changes(&home, &["diff"]).exits(0);
    assert_eq!(diff.stderr, "conflict: both: the host has changed it too, and this patch undoes that\n");
    assert!(diff.stdout.starts_with("diff --git a/both b/both\n"), "{diff:?}");
    assert_has(&diff.stdout, "-host\n+draft\ndiff --git a/mine b/mine\n");
    changes(&home, &["diff", "mine"]).ok();
}

#[test]
fn an_edit_during_a_run_is_kept_even_if_the_run_is_killed() {
    let home = Home::new();
    host(&home, "echo old | tee both mine");
    let script = "echo draft | tee both >mine; echo written; sleep 600";
    let mut run = home.sandboxctl(&["exec", "--here", "--review", "bash", "-c", script]).start();
    run.await_stdout("written");
    host(&home, "echo host >both");
    // Other runs share the draft, and it can be read, but not taken away from under them.
    assert_eq!(draft(&home, "cat both"), "draft\n");
    changes(&home, &["discard"]).fails(1, "is in use");
    run.signal(Signal::SIGKILL);
    run.wait();
    changes(&home, &["apply"]).fails(1, "not applied: both");
    assert_eq!(host(&home, "cat both mine"), "host\ndraft\n");
}

#[test]
fn an_apply_that_is_killed_is_finished_by_the_next() {
    let home = Home::new();
    host(
        &home,
        "mkdir files gone turns; for n in $(seq 100 399); do echo old >files/$n; done; touch gone/a turns/a file",
    );
    draft(
        &home,
        "for f in files/*; do echo new $f >$f; done; rm -r gone turns file; echo f >turns; mkdir file; touch file/a",
    );
    let inside = draft(&home, TREE);
    for reached in ["100", "200", "300"] {
        let mut apply = home.sandboxctl(&["changes", "apply"]).start();
        while home.read(&format!("project/files/{reached}")) == "old\n" {
            assert!(!apply.has_ended() || home.read("project/files/399") != "old\n", "{}", apply.stderr());
        }
        if !apply.has_ended() {
            apply.signal(Signal::SIGKILL);
        }
        apply.wait();
        assert_eq!(host(&home, "cat files/* | grep -c -x 'old\\|new files/...'"), "300\n");
    }
    changes(&home, &["apply"]).ok();
    assert_eq!(host(&home, TREE), inside);
    assert_eq!(listed(&home, &[]), NONE);
}
