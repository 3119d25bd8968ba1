//! `sandboxctl workspace cp -r`.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;

fn cp(home: &Home, from: &str, to: &str) -> Ran {
    home.ctl(&["workspace", "cp", "-r", from, to])
}

#[test]
fn a_folder_goes_in_and_comes_out_the_same() {
    let home = Home::new();
    let _daemon = home.daemon();
    home.script("project/app/bin/tool", "#!/bin/sh\necho ran");
    home.write("project/app/.hidden", "hidden");
    home.folder("project/app/empty");
    symlink("../.hidden", home.path("project/app/bin/link")).unwrap();
    cp(&home, "app", "w:").ok();
    cp(&home, "app", "w:renamed").ok();
    cp(&home, "app/bin/.", "w:flat/").ok();
    cp(&home, "app/.hidden", "w:single").ok();
    let script = "app/bin/tool; flat/tool; cat renamed/bin/link single; touch app/empty/{1..250}";
    assert_eq!(home.bash(&["--workspace", "w"], script).ok(), "ran\nran\nhiddenhidden");

    cp(&home, "w:renamed", "back").ok();
    home.command("diff").args(["-r", "--no-dereference", "app", "back"]).run().ok();
    assert_eq!(home.command(home.path("project/back/bin/tool")).run().ok(), "ran\n");
    cp(&home, "w:app/empty", "back").ok();
    assert_eq!(home.list("project/back/empty").len(), 250);
    cp(&home, "w:single", "one").ok();
    assert_eq!(home.read("project/one"), "hidden");

    cp(&home, "w:absent", "nowhere").fails(1, "No such file");
    cp(&home, "other:", "nowhere").fails(1, "No such file");
    cp(&home, "w:app", "-").fails(1, "a folder cannot be written to standard output");
    assert_eq!(home.list("project"), ["app", "back", "one"]);
}

#[test]
fn no_symlink_that_a_run_made_leads_out_of_the_copy() {
    let home = Home::new();
    let canary = home.write("outside/canary", "canary");
    let make = format!(
        "mkdir d; echo own >d/f; ln -s d/f near; ln -s .. d/top; mkfifo pipe
         ln -s {canary} absolute; ln -s ../../outside up; ln -s d/top/.. climbing"
    );
    home.bash(&[], &make).ok();
    let copied = cp(&home, "default:", "out").exits(0);
    for name in ["absolute", "up", "climbing", "pipe"] {
        assert_has(&copied.stderr, &format!("left out {name}: it is a"));
    }
    assert_eq!(home.list("project/out"), ["d", "near"]);
    assert_eq!(home.read("project/out/d/top/near"), "own\n");

    // The first copy's `d/top` is now on the way, and is nearer to the top than its path says.
    home.bash(&[], "rm d/top; mkdir d/top; ln -s ../../outside d/top/away").ok();
    assert_has(&cp(&home, "default:", "out").exits(0).stderr, "left out d/top/away");
    assert!(fs::symlink_metadata(home.path("project/out/away")).is_err());
}
