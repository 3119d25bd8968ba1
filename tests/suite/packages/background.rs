//! Installs whose calls were cancelled.

use nix::sys::signal::Signal;

use super::*;

/// Starts a call, and cancels it once it says `activity`.
#[track_caller]
fn give_up(client: &mut Client, tool: &str, arguments: Value, activity: &str) {
    let id = await_activity(client, tool, arguments, activity);
    client.notify("notifications/cancelled", json!({ "requestId": id }));
}

#[track_caller]
fn await_activity(client: &mut Client, tool: &str, arguments: Value, activity: &str) -> u64 {
    let token = unique();
    let call = json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": token } });
    let id = client.send("tools/call", call);
    loop {
        let message = client.receive().unwrap();
        assert_ne!(message["id"], id, "{message}");
        if message["params"]["progressToken"] == *token && message["params"]["message"] == activity {
            return id;
        }
    }
}

#[test]
fn a_retry_joins_the_install_of_a_cancelled_call() {
    let registry = Registry::with("wheel('alpha', '1.0'); flowing.clear()");
    let mut client = registry.home.mcp(&[]);
    give_up(&mut client, "run_python", json!({ "code": ALPHA }), "installing alpha");
    gives(python(&mut client, "1"), 1, &[]);
    let retry = await_activity(&mut client, "run_python", json!({ "code": ALPHA }), "installing alpha");
    registry.run("flowing.set()");
    gives(client.finish(retry), "1.0", &["alpha==1.0"]);
    assert_eq!(registry.requests("/simple/alpha"), 1);
}

#[test]
fn an_install_is_recorded_after_its_client_has_gone_and_so_is_a_restored_one_kept() {
    let registry = Registry::with("wheel('alpha', '1.0'); flowing.clear()");
    registry.configure("max_parked = 0");
    let daemon = registry.home.daemon();
    let arguments = json!({ "package_manager": "pip", "package": "alpha" });
    await_activity(&mut daemon.client(), "install_package", arguments, "installing alpha");
    eventually("the call has ended", || registry.home.status()["running"] == json!([]));
    registry.run("flowing.set()");
    let mut client = daemon.client();
    eventually("it is recorded", || client.shell("alpha || true") == "alpha 1.0\n");

    eventually("the cache is empty", || registry.home.ctl(&["clear-cache"]).ok().contains("kept 0"));
    registry.run("flowing.clear()");
    give_up(&mut client, "run_python", json!({ "code": "1" }), "installing alpha");
    eventually("the call has ended", || registry.home.status()["running"] == json!([]));
    registry.run("flowing.set()");
    eventually("it is restored", || registry.cached("pip-").len() == 1);
}

#[test]
fn a_caller_has_four_installs_at_a_time_and_they_end_with_the_engine() {
    let registry = Registry::with("for n in range(5): wheel(f'p{n}', '1.0')\nflowing.clear()");
    let mut daemon = registry.home.daemon();
    let mut client = daemon.client();
    let arguments =
        |n| json!({ "package_manager": "pip", "package": format!("p{n}"), "workspace": format!("w{n}") });
    for n in 0..4 {
        let id = client.begin("install_package", arguments(n));
        eventually("it is downloading", || registry.requests(&format!("/files/p{n}")) > 0);
        client.notify("notifications/cancelled", json!({ "requestId": id }));
    }
    give_up(&mut client, "install_package", arguments(4), "waiting for your other installs");
    gives(python(&mut client, "1"), 1, &[]);

    let helpers = descendants_of(daemon.process.pid());
    daemon.process.signal(Signal::SIGTERM);
    daemon.process.wait().exits(0);
    eventually("the installers are gone", || !helpers.iter().copied().any(is_alive));
    assert_eq!((registry.requests("/simple/p4"), registry.cached("pip-").len()), (0, 0));
}
