//! Promise 8: no result depends on whether its sandbox was prepared ahead.

mod alike;
mod deaths;
mod differential;
mod imports;
mod prepared;
mod python;
mod toolchains;

use crate::support::*;

/// A home whose Python is the one of this version that `tests/install-tools` installed.
fn home_with_python(version: &str) -> Home {
    let first = places::installed(&format!("python{version}/bin"));
    Home::empty().env("PATH", format!("{first}:{}", std::env::var("PATH").unwrap()))
}

#[test]
fn files_written_after_it_was_parked_can_be_imported() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    client.tools();
    for n in 0..3 {
        eventually("sandboxes are parked", || home.status()["parked"].as_u64() >= Some(3));
        client.shell(&format!("echo 'n = {n}' >m{n}.py; echo 'export const n = {n}' >m{n}.ts"));
        assert_eq!(client.python(&format!("from m{n} import n\nn")), n);
        let code = format!("import {{ n }} from './m{n}.ts';\nn");
        assert_eq!(succeeded(client.call("run_typescript", json!({ "code": code })))["result"], n);
    }
}

#[test]
fn time_spent_parked_is_not_charged_and_randomness_is_fresh() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let code = json!({ "code": "import random\nrandom.getrandbits(64)", "timeout": 3 });
    let first = succeeded(client.call("run_python", code.clone()));
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_ne!(succeeded(client.call("run_python", code))["result"], first["result"]);
}

#[test]
fn a_workspace_that_was_deleted_is_not_served_from_the_pool() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    client.shell("touch old");
    eventually("a sandbox is parked", || home.status()["parked"] != 0);
    std::fs::remove_dir_all(home.workspace("default")).unwrap();
    assert_eq!(client.shell("touch new; ls"), "new\n");
}
