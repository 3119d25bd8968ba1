//! What a release stored opens whole. `record.py` made the archive, with the programs of commit 8ccd0db.

use std::process::Command;

use crate::packages::Registry;
use crate::support::*;

const TOKEN: &str = "a-token-for-this-test-alone-0123456789";

#[test]
fn a_state_folder_of_format_1_opens_whole() {
    // The workspace must get the versions that it recorded, and not the newest.
    let registry = Registry::with(
        "for version in ('1.0', '2.0'): wheel('beta', version); wheel('alpha', version, requires=['beta'])",
    );
    let home = &registry.home;
    registry.configure(&format!("skill_dirs = ['{}']", home.folder("skills")));
    let archive = places::source("tests/suite/released/format-1.tar.gz");
    // Started as root, the daemon gives each workspace to the payload's uid, as the release did.
    Command::new("tar").arg("-xpf").arg(archive).arg("-C").arg(home.state()).run().ok();
    let daemon = Daemon::start(home.sandboxd(&["--http", "127.0.0.1:0"]), home.socket());
    let app = Http::of(&daemon).with_token(TOKEN);

    let history = home.ctl(&["history", "--json"]).json();
    let recorded =
        |run: &Value| ["caller", "tool", "outcome"].map(|key| run[key].as_str().unwrap()).join(" ");
    assert_eq!(
        Vec::from_iter(history.as_array().unwrap().iter().map(recorded)),
        ["run_python error", "save_skill ok", "install_package ok", "shell ok", "write_file ok"]
            .map(|call| format!("token-app {call}"))
    );

    let script = "cat link; ./run; stat -c %a run; alpha; echo 3,4 >>data/in.csv";
    let shell = succeeded(app.call("shell", json!({ "workspace": "sales", "command": script })));
    assert_eq!(shell["stdout"], "a,b\n1,2\nran\n750\nalpha 1.0\n");
    let code = "import alpha, beta; alpha.VERSION, beta.VERSION";
    let python = succeeded(app.call("run_python", json!({ "workspace": "sales", "code": code })));
    assert_eq!((&python["result"], python.get("installed")), (&json!(["1.0", "1.0"]), None));
    let skill = succeeded(app.call("run_skill", json!({ "name": "greet", "args": ["you"] })));
    assert_eq!(skill["stdout"], "hello you\n");

    app.with_token(&TOKEN.replace('0', "1")).get("/api/v1/runs").fails(401, "token");
    assert!(!home.state().join("damaged").exists());
}
