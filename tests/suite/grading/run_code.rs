//! `POST /run_code`.

use super::*;

#[track_caller]
fn run(http: &Http, language: &str, code: &str, more: Value) -> Value {
    http.post("/run_code", with(json!({ "language": language, "code": code }), more)).json()
}

/// The status of the reply and of its run, and the run's return code.
fn summary(reply: &Value) -> String {
    format!("{} {} {}", reply["status"], reply["run_result"]["status"], reply["run_result"]["return_code"])
        .replace('"', "")
}

#[test]
fn each_ending_has_sandboxfusions_status() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let reply = run(&http, "python", SUM, json!({ "stdin": "1 2", "memory_limit_MB": -1, "unknown": 1 }));
    assert_eq!(summary(&reply), "Success Finished 0");
    assert_eq!((&reply["run_result"]["stdout"], &reply["compile_result"]), (&json!("3\n"), &Value::Null));
    assert_eq!(summary(&run(&http, "nodejs", "process.exit(3)", json!({}))), "Failed Finished 3");
    assert_eq!(
        summary(&run(&http, "bash", "sleep 30", json!({ "run_timeout": 0.2 }))),
        "Failed TimeLimitExceeded null"
    );
    let hog = "import time; hog = b'x' * (200 << 20); time.sleep(30)";
    let reply = run(&http, "python", hog, json!({ "memory_limit_MB": 96, "run_timeout": 60 }));
    assert_eq!(summary(&reply), "Failed Finished 137");
    assert_has(&reply["message"], "96MiB");
}

#[test]
fn output_is_whole_or_the_fault_is_ours() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let print =
        |bytes: usize| run(&http, "bash", &format!("yes | head -c {bytes}"), json!({ "run_timeout": 120 }));
    assert_eq!(print(1 << 20)["run_result"]["stdout"].as_str().unwrap().len(), 1 << 20);
    let reply = print((16 << 20) + 1);
    assert_eq!(
        (&reply["status"], &reply["message"]),
        (&json!("SandboxError"), &json!("the program printed more than 16MiB"))
    );
}

#[test]
fn files_go_in_and_come_out_and_nothing_is_kept() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let files = json!({ "files": { "in/a.txt": "aGk=", "none": null }, "fetch_files": ["./b", "absent", "link", "in"] });
    let reply = run(&http, "bash", "cat in/a.txt in/a.txt >b; ln -s /etc/passwd link", files);
    assert_eq!(
        (summary(&reply), &reply["files"]),
        ("Success Finished 0".into(), &json!({ "./b": "aGloaQ==" }))
    );
    for _ in 0..2 {
        assert_eq!(run(&http, "bash", "ls; touch c", json!({}))["run_result"]["stdout"], "");
    }
    assert_eq!(http.call("shell", json!({ "command": "ls" }))["stdout"], "");
}

#[test]
fn a_request_that_cannot_be_run_says_why() {
    let home = Home::new();
    home.config("[callers.reader]\ntoken = 'reader'\ntools = ['read_file']");
    let (_daemon, http) = home.http_daemon();
    let usual = json!({ "language": "bash", "code": "true" });
    for (more, error) in [
        (json!({ "language": "cuda" }), "unknown language `cuda`"),
        (json!({ "code": 1 }), "code: invalid type"),
        (json!({ "run_timeout": -1 }), "`run_timeout` must be a number of seconds above 0"),
        (json!({ "compile_timeout": 301 }), "301s is over the limit of 300s"),
        (json!({ "memory_limit_MB": 2048 }), "2GiB is over the limit of 1GiB"),
        (json!({ "files": { "../a": "" } }), "is outside /workspace"),
        (json!({ "files": { "a": "?" } }), "the file `a` is not base64"),
        (json!({ "files": { "a": "", "a/b": "" } }), "cannot write `/workspace/a/b`"),
    ] {
        http.post("/run_code", with(usual.clone(), more)).fails(400, error);
    }
    Http { token: None, ..http.clone() }.post("/run_code", usual.clone()).fails(401, "token");
    http.with_token(&home.token("reader")).post("/run_code", usual.clone()).fails(403, "execute_code");
    assert_eq!(http.post("/run_code?policy=strict", usual).json()["status"], "Success");
}

#[test]
fn overload_makes_a_call_wait_and_then_refuses_in_a_way_that_verl_retries() {
    let home = Home::new();
    home.config("max_concurrent = 1\nspare_slots = 0\nmax_queued = 1");
    let (_daemon, http) = home.http_daemon();
    let body = |code: &str| json!({ "language": "bash", "code": code, "run_timeout": 300 }).to_string();
    let sleeper = Sleeper::new();
    let running = http.begin("POST", "/run_code", &[], &body(&sleeper.command()));
    sleeper.await_start();
    let mut waiting = http.begin("POST", "/run_code", &[], &body("true"));
    eventually("a call waits", || home.status()["queued"] == 1);
    let refused = http.request("POST", "/run_code", &[], &body("true"));
    assert_eq!(refused.header("retry-after"), "1");
    refused.fails(504, "the queue is full");
    drop(running);
    assert_eq!(waiting.response().json()["status"], "Success");
}

mod toolchains {
    use super::*;

    #[test]
    fn the_compiler_has_a_result_of_its_own() {
        let home = Home::new();
        let (_daemon, http) = home.http_daemon();
        let code = "#include \"n.h\"\nint main() { return N; }";
        for (header, expected) in
            [("I2RlZmluZSBOIDA=", "Success Finished 0"), ("I2RlZmluZSBOIDc=", "Failed Finished 7")]
        {
            let reply = run(&http, "c", code, json!({ "files": { "n.h": header } }));
            assert_eq!(
                (summary(&reply), &reply["compile_result"]["return_code"]),
                (expected.into(), &json!(0))
            );
        }
        let reply = run(&http, "c", code, json!({}));
        assert_eq!(
            (summary(&reply), &reply["compile_result"]["return_code"]),
            ("Failed null null".into(), &json!(1))
        );
        assert_has(&reply["compile_result"]["stderr"], "n.h: No such file");
    }

    #[test]
    fn a_request_is_not_kept_waiting_for_a_standard_library() {
        let home = Home::new();
        let (_daemon, http) = home.http_daemon();
        let request = json!({ "language": "go", "code": "package main", "compile_timeout": 0.01 });
        http.post("/run_code", request).fails(504, "standard library is being built");
    }

    mod online {
        use super::*;

        /// Runs one part of `clients.py`, and returns what it printed.
        #[track_caller]
        fn drive(part: &str) -> String {
            let home = Home::new();
            let (daemon, http) = home.http_daemon();
            let url = format!("http://any:{}@{}", http.token.unwrap(), http.address);
            let seconds = setting("SANDBOXD_TEST_SECONDS", 3).to_string();
            let mut python = home.command(places::installed("python/bin/python3"));
            python.env("PYTHONPATH", places::installed("grading"));
            let printed = python.args(["-c", include_str!("clients.py"), part, &url, &seconds]).run().ok();
            assert_eq!(daemon.complaints(), [""; 0]);
            printed
        }

        #[test]
        fn human_evals_solutions_pass_and_broken_ones_fail_through_the_stock_client() {
            assert_eq!(drive("human_eval"), "164 of 164 passed, and 0 of 164 broken ones\n");
        }

        #[test]
        fn verl_tells_each_kind_of_result() {
            let expected = "[True, False, -2, -3]\n[True, False]\n[True, False]\n[-4, -4]\n";
            assert_eq!(drive("verl"), expected);
        }

        #[test]
        fn sixty_four_clients_get_every_answer_right() {
            let printed = drive("crowd");
            println!("{printed}");
            assert!(printed.starts_with("64 clients got 0 wrong"), "{printed}");
        }
    }
}
