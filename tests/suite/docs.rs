//! The commands that the manual shows. `support/manual.rs` has the marks that say who runs each.

mod links;
mod messages;
mod reference;

use std::net::TcpListener;
use std::sync::Mutex;

use crate::support::manual::RUN_BY_DOCS;
use crate::support::*;

/// How the manual writes the reader's home and the daemon's port.
const SHOWN_HOME: &str = "/home/ada";
const SHOWN_PORT: &str = "8080";

fn pages() -> Vec<String> {
    let mut find = std::process::Command::new("find");
    find.args(["README.md", "docs", "examples", "-name", ".*", "-prune", "-o", "-name", "*.md", "-print"]);
    find.current_dir(places::source("")).run().ok().lines().map(String::from).collect()
}

#[test]
fn every_command_is_run_by_a_test_or_says_why_not() {
    let mut faults = Vec::new();
    for page in pages() {
        for block in manual::blocks(&page) {
            let mut fault = |what: String| faults.push(format!("{page}:{}: {what}", block.line));
            if !block.script(None).trim().is_empty() {
                fault(format!("no mark covers:\n{}", block.script(None)));
            }
            for manual::Mark { reason, .. } in &block.marks {
                let text_of = |test| std::fs::read_to_string(places::source(test));
                let is_sound = match reason.split_once(" by ") {
                    _ if reason == RUN_BY_DOCS || reason.starts_with("needs ") => true,
                    Some(("run", test)) => text_of(test).is_ok_and(|text| text.contains("file!()")),
                    Some(("covered", test)) => test.starts_with("tests/") && text_of(test).is_ok(),
                    _ => false,
                };
                if !is_sound || block.script(Some(reason)).is_empty() {
                    fault(format!("`{reason}` names no such test, or applies to no command"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "see tests/suite/support/manual.rs for the marks\n{}", faults.join("\n"));
}

/// A reader's home, in a project with the files that the manual mentions.
fn furnished(page: &str) -> Home {
    let home = Home::with_go().online();
    home.command("cp").arg("-R").arg(places::source("fixtures")).arg(".").run().ok();
    home.write("data/numbers.txt", "1");
    let commit = "git init -q && git -c user.name=Ada -c user.email=a@b commit -q --allow-empty -m First";
    home.command("sh").args(["-c", commit]).run().ok();
    // For `uvx --with PACKAGE SERVER`: the pinned release, in place of the day's latest.
    home.script("bin/uvx", &format!("#!/bin/sh\nexec {}/\"$3\"", places::installed("python/bin")));
    let search = format!("{}:{}", home.path("bin"), std::env::var("PATH").unwrap());
    let home = home.env("PATH", search);
    match page {
        "docs/guides/e2b.md" => home.env("PYTHONPATH", places::installed("e2b/python-current")),
        "docs/guides/images.md" => {
            std::os::unix::fs::symlink(
                places::installed("image/debian.tar"),
                home.path("project/debian.tar"),
            )
            .unwrap();
            home
        }
        _ => home,
    }
}

/// Whether `printed` is what the manual shows, in which `...` stands for any text.
fn is_shown(shown: &str, printed: &str) -> bool {
    let Some((head, tail)) = shown.split_once("...") else { return shown == printed };
    let Some(rest) = printed.strip_prefix(head) else { return false };
    (0..=rest.len()).filter_map(|start| rest.get(start..)).any(|rest| is_shown(tail, rest))
}

#[test]
fn only_dots_stand_for_other_text() {
    assert!(is_shown("took ... ms\n...\nend", "took 12 ms\na\nb\nend"));
    assert!(!is_shown("took ... ms", "took 12 ms, or more"));
    assert!(!is_shown("42", "421"));
    assert!(!is_shown("", "a warning"));
}

/// Types a page's commands into one shell, as a reader would. Returns how many there were, and each that went wrong.
fn follow(page: &str) -> (usize, Vec<String>) {
    let blocks = manual::blocks(page);
    let marked = blocks.iter().map(|block| (block.line, block.marked(Some(RUN_BY_DOCS))));
    let commands = Vec::from_iter(marked.flat_map(|(line, all)| all.into_iter().map(move |one| (line, one))));
    if commands.is_empty() {
        return (0, Vec::new());
    }
    let home = furnished(page);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut script = String::from("set +e; exec 2>&1; trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT\n");
    for (_, command) in &commands {
        script += &format!("{}\n", command.text.replace(SHOWN_PORT, &port));
        if command.text.ends_with(" &") {
            // A reader does not type the next command before the daemon has started.
            let answers = format!("sandboxctl --socket {} status &>/dev/null", home.socket().display());
            script += &format!("until {answers} || ! kill -0 $!; do sleep 0.05; done\n");
        }
        script += "printf '\\37%s\\36' $?\n";
    }
    let transcript = manual::shell(&home, &script).run().stdout;
    let transcript = transcript
        .replace(&home.path(""), SHOWN_HOME)
        .replace(&format!(":{port}"), &format!(":{SHOWN_PORT}"));

    let mut results = transcript.split('\x1e');
    let mut faults = Vec::new();
    for (line, command) in &commands {
        let (printed, status) =
            results.next().and_then(|text| text.split_once('\x1f')).unwrap_or(("", "none"));
        // Whether an install is slow enough to be announced depends on the machine.
        let lines = printed.lines().filter(|line| !line.starts_with("sandboxctl: installing "));
        let printed = Vec::from_iter(lines.map(str::trim_end)).join("\n");
        let shown = command.output.as_deref().map(str::trim_end);
        // A command may fail only where the page shows its message.
        let may_fail = shown.is_some_and(|shown| !shown.is_empty());
        if (status != "0" && !may_fail) || shown.is_some_and(|shown| !is_shown(shown, printed.trim_end())) {
            faults.push(format!(
                "{page}:{line}: `{}` had the status {status}, and printed:\n{printed}",
                command.text
            ));
        }
    }
    (commands.len(), faults)
}

mod toolchains {
    mod online {
        mod as_user {
            use crate::docs::*;

            /// `SANDBOXD_TEST_PAGE=tutorial` picks pages by a part of their path.
            #[test]
            fn the_commands_print_what_is_shown() {
                let part = std::env::var("SANDBOXD_TEST_PAGE").unwrap_or_default();
                let waiting =
                    Mutex::new(Vec::from_iter(pages().into_iter().filter(|page| page.contains(&part))));
                let next = || waiting.lock().unwrap().pop();
                let work = || Vec::from_iter(std::iter::from_fn(next).map(|page| follow(&page)));
                let followed = std::thread::scope(|scope| {
                    let other = scope.spawn(work);
                    [work(), other.join().unwrap()].concat()
                });
                let count: usize = followed.iter().map(|(count, _)| count).sum();
                let faults = Vec::from_iter(followed.into_iter().flat_map(|(_, faults)| faults));
                assert!(faults.is_empty(), "{}", faults.join("\n\n"));
                assert!(count >= if part.is_empty() { 100 } else { 1 }, "only {count} commands were found");
            }
        }
    }
}
