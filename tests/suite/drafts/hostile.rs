//! A draft holds whatever a sandbox wrote.

use super::*;

#[test]
fn apply_never_writes_through_a_symlink() {
    let home = Home::new();
    let outside = home.folder("outside");
    home.write("outside/canary", "safe");
    host(
        &home,
        &format!(
            "ln -s {outside} was-link; ln -s {outside}/canary to-file; mkdir was-folder swapped; touch was-folder/canary"
        ),
    );
    let script = format!(
        "rm -r was-link to-file was-folder; mkdir was-link; echo 1 >was-link/canary; echo 2 >to-file
        ln -s {outside} was-folder; echo 3 >swapped/canary; ln -s {outside}/canary peek"
    );
    draft(&home, &script);
    host(&home, &format!("rmdir swapped; ln -s {outside} swapped"));
    assert!(!changes(&home, &["diff"]).exits(0).stdout.contains("safe"));
    let refused = changes(&home, &["apply"]).fails(1, "not applied: swapped: the host has changed it too");
    assert_has(&refused.stderr, "not applied: swapped/canary: Not a directory");
    assert_eq!(host(&home, "cat was-link/canary to-file; readlink was-folder"), format!("1\n2\n{outside}\n"));
    assert_eq!((home.list("outside"), home.read("outside/canary")), (vec!["canary".into()], "safe".into()));
}

#[test]
fn odd_files_are_shown_safely_and_only_ordinary_ones_applied() {
    let home = Home::new();
    let script = r"mkfifo pipe .gitignore; echo 1 >$'\e[2Jname\n'; echo 2 >$'\xff'; echo 3 >./-rf
        mkdir -p locked sub/.git; echo 4 >locked/file; chmod 0 locked/file locked; echo 5 >sub/.git/config";
    let ran = home.bash(&REVIEW, script).exits(0);
    let listing = changes(&home, &["list"]).exits(0).stdout;
    assert_has(&listing, r"\u{1b}[2Jname\n");
    assert_has(&listing, "bytes://%FF");
    let patch = changes(&home, &["diff"]).exits(0).stdout;
    assert_has(&patch, "+++ b/locked/file\n@@ -0,0 +1 @@\n+4\n");
    assert!(![ran.stderr, listing, patch].concat().contains('\x1b'));

    let applied = changes(&home, &["apply"]).exits(0);
    assert_has(&applied.stderr, "not applied: pipe: a FIFO");
    assert_has(&applied.stderr, "not applied: sub/.git: a git folder is never applied");
    changes(&home, &["apply", "--force", "sub/.git", "pipe"]).exits(0);
    let check = r"stat -c %a locked; chmod -R u+rwx locked; cat $'\e[2Jname\n' $'\xff' ./-rf locked/file; ls -d pipe sub || true";
    assert_eq!(host(&home, check), "0\n1\n2\n3\n4\n");
    changes(&home, &["discard"]).ok();
    assert_eq!(listed(&home, &[]), NONE);
}

#[test]
fn a_path_that_is_too_deep_is_held_back() {
    let home = Home::new();
    let deep = "d/".repeat(255);
    let script = format!("mkdir -p {deep} more/deeper; echo 1 >{deep}file; mv more {deep}");
    home.bash(&REVIEW, &script).fails(137, "limit on files");
    assert_eq!(listed(&home, &[]), [format!("added {deep}file"), format!("added {deep}more/deeper special")]);
    changes(&home, &["apply"]).fails(0, "more/deeper: a FIFO, a socket or a path this deep is never applied");
    assert_eq!(home.list(&format!("project/{deep}")), ["file"]);
}

#[test]
fn files_that_host_tools_run_unasked_are_applied_only_by_name() {
    let home = Home::new();
    host(&home, "echo old >.envrc; echo text >plain");
    draft(&home, "echo new >.envrc; mkdir -p app/.vscode; mv plain app/.vscode/tasks.json; echo 1 >app/main");
    for all in [&["apply"][..], &["apply", ".", "app", "--force", "--ignored"]] {
        assert_has(&changes(&home, all).exits(0).stderr, "not applied: .envrc: host tools run it unasked");
        assert_eq!(host(&home, "cat .envrc plain; ls -A app"), "old\ntext\nmain\n");
    }
    assert_eq!(
        listed(&home, &[]),
        ["modified .envrc runs_unasked", "renamed plain app/.vscode/tasks.json runs_unasked"]
    );
    changes(&home, &["apply", ".envrc", "app/.vscode"]).ok();
    assert_eq!(host(&home, "cat .envrc app/.vscode/tasks.json; ls"), "new\ntext\napp\n");
}

#[test]
fn a_hidden_file_stays_hidden_and_its_folder_in_place() {
    let home = Home::new();
    let secret = home.write("project/app/secret", "canary");
    let policy = home.policy("hiding", &format!("[filesystem]\nhide = ['{secret}']"));
    let options = [&REVIEW[..], &["--policy", &policy]].concat();
    home.bash(&options, "cat app/secret").fails(1, "Permission denied");
    home.python(&options, "import os; os.rename('app', 'moved')").fails(1, "Invalid cross-device link");
    assert_eq!(listed(&home, &["--ignored"]), NONE);
    // A run that could see it has deleted it, and so there is nothing left to hide.
    draft(&home, "rm -r app");
    assert_eq!(home.bash(&options, "ls").exits(0).stdout, "");
}
