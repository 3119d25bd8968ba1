//! The dashboard's files, and its pages in a browser.

use crate::packages::Registry;
use crate::support::*;

#[test]
fn its_files_need_no_token_and_come_under_a_strict_policy() {
    let home = Home::new();
    let (daemon, _) = home.http_daemon();
    let stranger = Http::of(&daemon);
    for (path, kind) in [
        ("/", "text/html"),
        ("/assets/main.js", "text/javascript"),
        ("/assets/codemirror/bundle.js", "text/javascript"),
        ("/assets/base.css", "text/css"),
    ] {
        let response = stranger.get(path);
        assert!(
            !response.ok().is_empty() && response.header("content-type").starts_with(kind),
            "{response:?}"
        );
        let policy = response.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'; script-src 'self'; style-src 'self';"), "{policy}");
        assert_has(policy, "frame-ancestors 'none'");
    }
    for path in ["/assets/", "/assets/deno.json", "/assets/../api/v1/status"] {
        stranger.get(path).fails(401, "Authorization: Bearer");
    }
}

#[test]
fn a_stream_has_progress_only_if_it_is_asked_for() {
    let registry = Registry::with("wheel('alpha', '1.0'); wheel('beta', '1.0')");
    let (_daemon, http) = registry.home.http_daemon();
    let install = |package: &str, query: &str| {
        let path = format!("/api/v1/tools/install_package{query}");
        let arguments = json!({ "package_manager": "pip", "package": package });
        let mut wire = http.begin("POST", &path, &[("Accept", "text/event-stream")], &arguments.to_string());
        assert_eq!(wire.head().status, 200);
        wire
    };
    assert_eq!(install("alpha", "").event().unwrap().0, "result");

    registry.run("flowing.clear()");
    let mut wire = install("beta", "?progress=true");
    let installing = ("progress".into(), json!({ "text": "installing beta" }).to_string());
    while wire.event().expect("an event") != installing {}
    registry.run("flowing.set()");
    let (name, result) = std::iter::from_fn(|| wire.event()).last().unwrap();
    assert_eq!((&*name, &result.parse::<Value>().unwrap()["installed"]), ("result", &json!(["beta==1.0"])));
    http.post("/api/v1/tools/run_python?progress=maybe", json!({})).fails(400, "progress");
}

#[test]
fn a_record_says_why_a_run_was_refused_but_not_what_its_code_raised() {
    let newest = |config: &str, arguments: Value| {
        let home = Home::new();
        home.config(config);
        let (_daemon, http) = home.http_daemon();
        http.call("run_python", arguments);
        http.get("/api/v1/runs").json()["runs"][0].take()
    };
    let raising = json!({ "code": "raise ValueError('canary')" });
    let record = newest("", raising.clone());
    assert_eq!((&record["outcome"], record.get("error")), (&json!("error"), None));
    assert_has(
        newest("history.keep_output = true", raising)["error"].as_str().unwrap(),
        "ValueError: canary",
    );
    let refused = newest("", json!({ "code": "1", "policy": "absent" }));
    assert_has(refused["error"].as_str().unwrap(), "policy `absent` is not available");
}

mod online {
    mod as_user {
        use crate::agent::model::{Model, calls, says};
        use crate::support::*;

        const HOSTILE: &str = "<script>window.hacked=1</script><img src=canary onerror=window.hacked=1>";

        /// `docs/testing.md` has its variables, for Firefox and for screenshots.
        #[test]
        fn a_person_can_use_every_page() {
            let home = Home::with_go().online();
            let model =
                Model::start([calls("shell", json!({ "command": "echo 2 > primes.csv" })), says(HOSTILE)]);
            model.configure(&home, "");
            let tools = std::env::var("SANDBOXD_TEST_TOOLS").unwrap_or("/var/cache/sandboxd-test".into());
            let setting = json!({
                "sandboxd": places::program("sandboxd"),
                "sandboxctl": places::program("sandboxctl"),
                "hostile": HOSTILE,
                "playwright": format!("{tools}/browser/node_modules/playwright-core"),
                "browser": std::env::var("SANDBOXD_TEST_BROWSER").unwrap_or("chromium".into()),
                "screenshots": std::env::var("SANDBOXD_TEST_SCREENSHOTS").ok(),
            });
            let mut browser = home.command("node");
            browser.arg(places::source("tests/suite/dashboard/visit.mjs")).env("TMPDIR", home.folder("tmp"));
            let mut visit = browser.arg(setting.to_string()).start();
            // It names each check as it begins, and each may take as long as any other wait.
            while !visit.has_ended() {
                let named = visit.stderr();
                eventually("a check ends", || visit.has_ended() || visit.stderr() != named);
            }
            assert_eq!(visit.wait().ok(), "visited\n");
        }
    }
}
