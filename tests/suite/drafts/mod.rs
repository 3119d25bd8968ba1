//! `--review` and `sandboxctl changes`.

mod calls;
mod conflicts;
mod hostile;
mod random;
mod review;
mod toolchains;

use crate::support::*;

const REVIEW: [&str; 2] = ["--here", "--review"];

/// Runs a script on the project's draft, and returns what it printed.
#[track_caller]
fn draft(home: &Home, script: &str) -> String {
    home.bash(&REVIEW, &format!("set -e\n{script}")).exits(0).stdout
}

/// Runs a script in the project, outside any sandbox.
#[track_caller]
fn host(home: &Home, script: &str) -> String {
    home.command("bash").args(["-ec", script]).run().exits(0).stdout
}

#[track_caller]
fn changes(home: &Home, args: &[&str]) -> Ran {
    home.ctl(&[&["changes"], args].concat())
}

/// Each change as its status, its path and why it is held.
#[track_caller]
fn listed(home: &Home, args: &[&str]) -> Vec<String> {
    let listing = changes(home, &[&["list", "--json"], args].concat()).exits(0).json();
    let words = |change: &Value| {
        let keys = ["status", "from", "path", "held"];
        Vec::from_iter(keys.into_iter().filter_map(|key| change[key].as_str())).join(" ")
    };
    listing["changes"].as_array().unwrap().iter().map(words).collect()
}

/// Prints every path with its type, mode, target and content.
const TREE: &str = r"find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\n' | LC_ALL=C sort
    find . -name .git -prune -o -type f -exec cksum {} + | LC_ALL=C sort";

const NONE: [&str; 0] = [];
