//! Quotas stay exact while a daemon serves on several threads, and its templates multiply with load.

use std::sync::Barrier;

use procfs::process::Process;

use crate::support::*;

const CLIENTS: usize = 8;

/// A daemon with two of its clients on each of four event loops.
fn crowded(home: &Home, config: &str) -> (Daemon, Vec<Client>) {
    let me = format!("[callers.me]\nuser = {}", nix::unistd::geteuid());
    home.config(&format!("threads = 4\nmemory_budget = '64GiB'\n{}", config.replace("[me]", &me)));
    let daemon = home.daemon();
    let clients = Vec::from_iter((0..CLIENTS).map(|_| daemon.client()));
    let threads = Process::new(daemon.process.pid()).unwrap().tasks().unwrap().flatten();
    let further = threads.filter(|thread| thread.stat().is_ok_and(|stat| stat.comm.starts_with("loop-")));
    let mut names = Vec::from_iter(further.map(|thread| thread.stat().unwrap().comm));
    names.sort();
    names.dedup();
    assert_eq!(names, ["loop-1", "loop-2", "loop-3"]);
    (daemon, clients)
}

/// Has all clients do `work` at the same moment.
fn at_once<T: Send>(clients: &mut [Client], work: impl Fn(usize, &mut Client) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(clients.len());
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(clients.iter_mut().enumerate().map(|(number, client)| {
            let (start, work) = (&start, &work);
            scope.spawn(move || {
                start.wait();
                work(number, client)
            })
        }));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// The numbers of the results that are successes. The others must be refusals that say `why`.
fn winners(results: &[Value], why: &str) -> Vec<usize> {
    let (won, lost): (Vec<_>, Vec<_>) = (0..results.len()).partition(|n| results[*n]["success"] == true);
    lost.iter().for_each(|n| assert_failed(&results[*n], "refused", why));
    won
}

#[test]
fn the_quota_of_workspaces_is_exact() {
    let home = Home::new();
    let (_daemon, mut clients) = crowded(&home, "[me]\nquota.workspaces = 1");
    for round in 0..20 {
        let name = |n: usize| format!("w{round}-{n}");
        let results = at_once(&mut clients, |n, client| {
            client.call("write_file", json!({ "path": "f", "content": "", "workspace": name(n) }))
        });
        let [winner] = winners(&results, "the quota of 1 workspaces is used up")[..] else {
            panic!("{results:#?}")
        };
        home.ctl(&["workspace", "rm", &name(winner)]).ok();
    }
}

#[test]
fn the_bound_on_sessions_is_exact_and_one_name_is_one_session() {
    let home = Home::new();
    let (_daemon, mut clients) = crowded(&home, "max_sessions = 3");
    let count = json!({ "code": "n = globals().get('n', 0) + 1\nn", "session": "shared" });
    let results = at_once(&mut clients, |_, client| succeeded(client.call("run_python", count.clone())));
    let mut counts = Vec::from_iter(results.iter().map(|result| result["result"].as_u64().unwrap()));
    counts.sort();
    assert_eq!(counts, Vec::from_iter(1..=CLIENTS as u64));

    let results = at_once(&mut clients, |n, client| {
        client.call("shell", json!({ "command": "true", "session": format!("s{n}") }))
    });
    assert_eq!(winners(&results, "there is no room for another session").len(), 2);
}

#[test]
fn so_are_the_slots_and_the_queue() {
    let home = Home::new();
    let (daemon, mut clients) = crowded(&home, "max_queued = 2\n[me]\nquota.concurrent = 3");
    let wait = json!({ "command": "until [ -e go ]; do sleep 0.05; done", "timeout": 170 });
    let calls = at_once(&mut clients, |_, client| client.begin("shell", wait.clone()));
    eventually("three are refused", || {
        home.ctl(&["history", "--json"]).ok().matches("\"refused\"").count() == CLIENTS - 5
    });
    eventually("three run", || home.status()["running"].as_array().unwrap().len() == 3);
    assert_eq!(home.status()["queued"], 2);
    succeeded(daemon.client().call("write_file", json!({ "path": "go", "content": "" })));
    let results = at_once(&mut clients, |n, client| client.finish(calls[n]));
    assert_eq!(winners(&results, "the queue is full").len(), 5);
}

#[test]
fn the_templates_of_parked_sandboxes_multiply_with_load_and_go_at_a_reload() {
    let home = Home::new();
    let (daemon, mut clients) = crowded(&home, "max_concurrent = 32\nmax_parked = 64");
    let pid = daemon.process.pid();
    let templates = || {
        let status = |pid| Process::new(pid).and_then(|process| process.status()).ok();
        let found = descendants_of(pid).into_iter().filter_map(status).filter(|it| it.capamb > Some(0));
        found.filter(|it| status(it.ppid).is_some_and(|parent| parent.name == "sandboxd-init")).count()
    };
    eventually("a lone client has one", || clients[0].python("1") == 1 && templates() == 1);

    eventually("there are several", || {
        at_once(&mut clients, |n, client| {
            let calls = [(); 2].map(|()| client.begin("run_python", json!({ "code": n.to_string() })));
            calls.iter().for_each(|call| assert_eq!(succeeded(client.finish(*call))["result"], n));
        });
        templates() > 1
    });
    assert!(templates() <= 4);
    daemon.process.signal(nix::sys::signal::Signal::SIGHUP);
    eventually("one launcher is left", || descendants_of(pid).len() == 1);
    assert_eq!(daemon.complaints(), [""; 0]);
}
