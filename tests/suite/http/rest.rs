//! `/api/v1`, `/openapi.json` and `/metrics`.

use crate::support::*;

#[test]
fn a_tool_answers_as_it_does_over_mcp_and_is_in_the_history() {
    let home = Home::new();
    let (daemon, http) = home.http_daemon();
    // An MCP client's default timeout is shorter than the one after which its SDK gives up.
    let listed = json!(daemon.client().tools()).to_string().replace("default 55s", "default 60s");
    assert_eq!(http.get("/api/v1/tools").json()["tools"].to_string(), listed);
    let arguments =
        json!({ "code": "def handler(a):\n    print('hi')\n    return a['n'] + 1", "params": { "n": 41 } });
    let over_mcp = http.mcp("tools/call", json!({ "name": "run_python", "arguments": arguments }));
    let wrapped = http.call("run_python", json!({ "request": arguments }));
    for result in [&over_mcp["result"]["structuredContent"], &wrapped] {
        assert_eq!((&result["result"], &result["logs"]), (&json!(42), &json!(["hi"])), "{result}");
    }
    assert_failed(
        &http.call("shell", json!({ "command": "true", "policy": "network" })),
        "refused",
        "not available",
    );

    let runs = http.get("/api/v1/runs?limit=2").json()["runs"].take();
    assert_eq!((runs.as_array().unwrap().len(), &runs[0]["outcome"]), (2, &json!("refused")));
    assert_eq!((&runs[1]["run_id"], &runs[1]["caller"]), (&wrapped["run_id"], &json!("token-default")));
    let metrics = http.get("/metrics");
    for line in [
        r#"sandboxd_runs_total{caller="token-default",tool="run_python",outcome="ok"} 2"#,
        r#"sandboxd_runs_total{caller="token-default",tool="shell",outcome="refused"} 1"#,
        r#"sandboxd_run_duration_seconds_count{caller="token-default",tool="run_python"} 2"#,
        "sandboxd_slots 8",
    ] {
        assert_has(metrics.ok(), &format!("\n{line}\n"));
    }
}

#[test]
fn the_status_has_the_layers_that_the_doctor_finds() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let layers = wait_for("the survey", || {
        http.get("/api/v1/status").json()["layers"].as_array().filter(|layers| !layers.is_empty()).cloned()
    });
    assert_eq!(layers, home.ctl(&["doctor", "--json"]).json()["checks"].as_array().unwrap()[1..8]);
    let status = http.get("/api/v1/status").json();
    assert_eq!((&status["caller"], &status["admin"]), (&json!("token-default"), &json!(false)));
    assert_eq!(
        (&status["limit_mode"], &status["http"]),
        (&home.status()["limit_mode"], &json!(http.url("")))
    );
    assert_eq!(status["policies"], json!(["standard", "strict"]));
    assert_has(&status["policy_details"][1]["summary"], "/workspace starts empty");
    assert_eq!(http.get("/api/v1/runs").json()["runs"], json!([]));
    assert_eq!(http.get("/api/v1/servers").json(), json!({ "servers": [] }));
}

#[test]
fn pictures_come_with_the_result_and_both_fit_the_openapi_document() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
    let write = json!({ "path": "dot.png", "content": png, "encoding": "base64" });
    let calls = [
        ("write_file", write),
        ("read_file", json!({ "path": "dot.png" })),
        ("shell", json!({ "command": "touch /usr/x", "timeout": 60 })),
        ("run_python", json!({ "code": "open('f', 'w').close()", "params": {} })),
    ];
    let results = calls.each_ref().map(|(tool, arguments)| http.call(tool, arguments.clone()));
    assert_eq!(results[1]["images"], json!([{ "mime_type": "image/png", "data": png }]));

    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("file:///api", http.get("/openapi.json").json()).unwrap();
    let mut fits = |path: &str, part: &str, value: &Value| {
        let place =
            format!("file:///api#/paths/{}/{part}/content/application~1json/schema", path.replace('/', "~1"));
        let schema = compiler.compile(&place, &mut schemas).unwrap();
        schemas.validate(value, schema).map_err(|error| error.to_string())
    };
    for ((tool, arguments), result) in calls.iter().zip(&results) {
        for (part, value) in [("post/requestBody", arguments), ("post/responses/200", result)] {
            assert_eq!(fits(&format!("/api/v1/tools/{tool}"), part, value), Ok(()));
            assert_has(&fits(&format!("/api/v1/tools/{tool}"), part, &json!({})).unwrap_err(), "missing");
        }
    }
    assert_eq!(fits("/api/v1/runs", "get/responses/200", &http.get("/api/v1/runs").json()), Ok(()));
}

#[test]
fn large_params_arrive_whole_by_both_routes() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let params = json!({ "rows": vec!["é\"\n"; 5000] });
    let arguments =
        json!({ "code": "def handler(p): return p == {'rows': ['é\"\\n'] * 5000}", "params": params });
    let message = super::call_message(1, "run_python", arguments.clone());
    let post = |path, body: Value| http.request("POST", path, &[], &format!("\u{feff}{body:#}\r\n")).json();
    assert_eq!(post("/api/v1/tools/run_python", arguments)["result"], true);
    assert_eq!(post("/mcp", message)["result"]["structuredContent"]["result"], true);
}

#[test]
fn a_bad_request_is_told_why() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let (shell, deep) = ("/api/v1/tools/shell", format!("{{\"command\": {}", "[".repeat(100_000)));
    for (method, path, body, status, why) in [
        ("POST", shell, "{\"command\": ", 400, "EOF while parsing"),
        ("POST", shell, "[]", 400, "must be a JSON object"),
        ("POST", shell, &deep, 400, "EOF while parsing a list"),
        ("POST", "/api/v1/tools/shell?polcy=strict", "{}", 400, "unknown field `polcy`"),
        ("POST", "/api/v1/tools/shel", "{}", 404, "the tools are run_python"),
        ("POST", "/api/v1/tools/%ff", "{}", 400, "Invalid UTF-8"),
        ("GET", shell, "", 405, "another method"),
        ("GET", "/api/v2", "", 404, "no such route"),
        ("GET", "/api/v1/runs?limit=1001", "", 400, "at most 1000"),
        ("GET", "/api/v1/runs?limit=all", "", 400, "invalid digit"),
        ("POST", "/mcp", "{", 400, "-32700"),
        ("POST", "/messages", "{}", 400, "sessionId"),
    ] {
        let response = http.request(method, path, &[], body);
        response.fails(status, why);
        assert_eq!(response.header("content-type"), "application/json", "{path}");
    }
    assert_eq!(http.get("/api/v1/runs?limit=1000").json()["runs"], json!([]));
    assert_failed(&http.request("POST", shell, &[], "").json(), "refused", "`command` is required");

    let mut stream = super::Stream::open(&http);
    assert_eq!(http.request("POST", &stream.endpoint, &[], "{").status, 202);
    assert_eq!(stream.receive()["error"]["code"], -32700);
}
