//! The host changes the project too, or `apply` is cut short.

use nix::sys::signal::Signal;

use super::*;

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
    let left = ["modified both", "deleted gone/later", "modified new", "added removed"];
    assert_eq!(listed(&home, &[]), left.map(|change| format!("{change} conflict")));

    changes(&home, &["apply", "both"]).fails(1, "some changes stay in the draft");
    let mut from_below = home.sandboxctl(&["changes", "apply"]);
    from_below.current_dir(home.path("project/gone")).run().fails(1, "this folder has no draft, but");
    changes(&home, &["apply", "--force", "both"]).ok();
    changes(&home, &["discard", "new"]).ok();
    assert_eq!(draft(&home, "cat both new"), "draft\nhost\n");
    assert_eq!(home.read("project/both"), "draft\n");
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
