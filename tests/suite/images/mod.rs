//! Images. Tiny hand-made archives test the unpacker; the Debian root of `tests/install-image` tests runs.

mod archives;
mod hostile;
mod imports;
mod toolchains;

use crate::support::*;
use archives::*;

/// Imports `archive` from standard input.
#[track_caller]
fn import(home: &Home, name: &str, archive: &[u8]) -> Ran {
    home.sandboxctl(&["image", "import", "-", name]).feed(archive)
}

#[track_caller]
fn names(home: &Home) -> Vec<String> {
    let listed = home.ctl(&["image", "list", "--json"]).json();
    listed.as_array().unwrap().iter().map(|image| image["name"].as_str().unwrap().into()).collect()
}

/// The folders of images in the state folder, named or not.
fn stored(home: &Home) -> Vec<String> {
    let folder = home.folder(".local/state/sandboxd/images");
    let ids = home.list(&folder).into_iter().filter(|name| name != "names");
    ids.map(|id| format!("{folder}/{id}/files/root")).collect()
}

/// The only image's files, a line each: path, type, mode, and the content or target. What we add to each is left out.
#[track_caller]
fn listing(home: &Home) -> Vec<String> {
    let [root] = &stored(home)[..] else { panic!("{:?}", stored(home)) };
    let script = r"find . -mindepth 1 \( -path ./etc -o -path ./var \) -prune -o \
        -type f -printf '%P f %m ' -exec cat {} \; -printf '\n' -o -printf '%P %y %m %l\n' | LC_ALL=C sort";
    let found = home.command("sh").args(["-c", script]).current_dir(root).run().ok();
    found.lines().map(|line| line.trim_end().into()).collect()
}
