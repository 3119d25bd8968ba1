//! Many clients and many kinds of run at once. `SANDBOXD_TEST_RUNS` sets the size; see `docs/testing.md`.

mod kinds;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::support::*;
use kinds::{KINDS, Visitor};

const CLIENTS: u64 = 32;
const SAMPLES: u64 = 20;
/// Over the last three quarters of 100,000 runs, this is 110 bytes a run.
const MOST_GROWTH_KIB: u64 = 8 << 10;

const CONFIG: &str = "default_policy = 'usual'
policies = ['usual', 'strict', 'tight', 'linked']
session_idle = '1h'";
/// A run that should have been ended must not be ended by its timeout instead.
const PATIENT: &str = "limits = { timeout = '1h', max_timeout = '1h', memory = '256MiB' }";
const TIGHT: &str = "limits = { memory = '48MiB', processes = 16, disk = '2MiB' }";

/// Answers each connection's line with the same. Returns its port.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let line = BufReader::new(&stream).lines().next().and_then(Result::ok).unwrap_or_default();
            let _ = writeln!(&stream, "{line}");
        }
    });
    port
}

fn furnish(home: &Home, port: u16) {
    home.config(CONFIG);
    home.policy("usual", &format!("extends = 'standard'\n{PATIENT}"));
    home.policy("tight", &merge(PATIENT, TIGHT));
    let network = format!("allow = ['echo.test:{port}']\nallow_private = ['127.0.0.1']");
    home.policy(
        "linked",
        &format!("{PATIENT}\n[network]\n{network}\nhosts = {{ 'echo.test' = '127.0.0.1' }}"),
    );
    crate::upstream::add_mock(home, "");
}

#[test]
fn every_answer_is_its_requests_own_and_nothing_is_left() {
    let runs = setting("SANDBOXD_TEST_RUNS", 400).next_multiple_of(SAMPLES);
    let (home, family, port) = (Home::new(), Family::new(), echo_server());
    furnish(&home, port);
    let daemon = family.daemon(&home);
    let (pid, baseline, start) = (daemon.process.pid(), Baseline::of(&daemon), Instant::now());
    let (next, counts, memory) = (AtomicU64::new(0), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let weighted: Vec<_> = KINDS.iter().flat_map(|kind| std::iter::repeat_n(kind, kind.1)).collect();

    println!(
        "{:>8} {:>8} {:>12} {:>12} {:>10}",
        "runs", "seconds", "memory, KiB", "descriptors", "processes"
    );
    let sample = |done: u64| {
        let (used, open, seconds) = (memory_of(pid), descriptors(pid).len(), start.elapsed().as_secs_f64());
        println!("{done:8} {seconds:8.1} {used:12} {open:12} {:10}", family.pids().len());
        memory.lock().unwrap().push(used);
    };
    let visit = |number: u64| {
        let mut visitor = Visitor::new(&home, &daemon, number, port);
        let _stops_the_rest = StopOnPanic(&next, runs);
        while let run = next.fetch_add(1, Ordering::Relaxed)
            && run < runs
        {
            // Even a short soak has each kind.
            let drawn = visitor.random.choice(&weighted).unwrap();
            let (name, _, make) = KINDS.get(run as usize).unwrap_or(drawn);
            visitor.make(*make, run);
            *counts.lock().unwrap().entry(*name).or_insert(0) += 1;
            if (run + 1).is_multiple_of(runs / SAMPLES) {
                sample(run + 1);
            }
        }
        visitor.leave();
    };
    std::thread::scope(|scope| (0..CLIENTS).for_each(|number| drop(scope.spawn(move || visit(number)))));

    let seconds = start.elapsed().as_secs_f64();
    println!("{runs} runs from {CLIENTS} clients in {seconds:.1} s: {:.0} a second", runs as f64 / seconds);
    counts.into_inner().unwrap().iter().for_each(|(name, count)| println!("{count:8} {name}"));
    baseline.assert_nothing_left(&home, &family, &daemon);
    println!("left: no process, descriptor, mount, cgroup or temporary file (limits by {})", limit_mode());

    // The least of a quarter leaves out what the runs under way hold.
    let memory = memory.into_inner().unwrap();
    let least: Vec<u64> = memory.chunks(memory.len() / 4).map(|part| *part.iter().min().unwrap()).collect();
    println!("least memory in each quarter, KiB: {least:?}; at rest: {}", memory_of(pid));
    assert!(least[3] < least[1] + MOST_GROWTH_KIB, "the daemon's memory grows");
    assert_eq!(daemon.complaints(), [""; 0]);
}

#[test]
fn the_search_for_leftovers_finds_what_an_open_session_holds() {
    let (home, family) = (Home::new(), Family::new());
    let daemon = family.daemon(&home);
    let baseline = Baseline::of(&daemon);
    succeeded(daemon.client().call("run_python", json!({ "code": "1", "session": "s" })));
    let found = baseline.excess(&home, &family, &daemon);
    let has = |kind| found.iter().any(|line| line.starts_with(kind));
    let expected = [true, true, true, limit_mode() == "cgroup"];
    assert_eq!(["process", "descriptor", "file", "cgroup"].map(has), expected, "{found:#?}");
}

/// Uses up the runs when a client fails.
struct StopOnPanic<'a>(&'a AtomicU64, u64);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.store(self.1, Ordering::Relaxed);
        }
    }
}
