//! Seeded input through the real programs and runtimes.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::property::{AWKWARD, cases, damaged, joined};
use super::*;

fn value(random: &mut Rng, depth: usize) -> Value {
    let count = random.usize(..4);
    match random.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => [json!(null), json!(true), json!(0.5)][random.usize(..3)].clone(),
        1 => random.i32(..).into(),
        2 | 3 => joined(random, AWKWARD, 5).into(),
        4 => (0..count).map(|_| value(random, depth - 1)).collect(),
        _ => (0..count).map(|_| (joined(random, AWKWARD, 2), value(random, depth - 1))).collect(),
    }
}

#[test]
fn any_params_come_back_as_they_went() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let echoes = [("run_python", "def handler(a): return a"), ("run_javascript", "const main = (a) => a")];
    cases(4, |random| {
        // On both sides of the size from which params are passed on unparsed.
        let count = [20, 600][random.usize(..2)];
        let params = json!({ "all": Value::from_iter((0..count).map(|_| value(random, 4))) });
        for (tool, code) in echoes {
            assert_eq!(
                succeeded(client.call(tool, json!({ "code": code, "params": params })))["result"],
                params
            );
        }
    });
}

#[test]
fn a_damaged_line_is_never_the_end_of_a_connection() {
    let home = Home::new();
    let mut client = home.mcp(&["--policy", "strict"]);
    let call = json!({ "name": "read_file", "arguments": { "path": "a/b", "offset": 1 } });
    let sample = json!({ "jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": call }).to_string();
    cases(300, |random| {
        let padding = " ".repeat([0, 9000][random.usize(..2)]);
        let line = damaged(random, sample.as_bytes());
        client.send_raw(&[&line[..1], padding.as_bytes(), &line[1..], b"\n"].concat());
        assert_eq!(client.request("ping", json!({}))["result"], json!({}));
        assert!(
            client
                .unclaimed
                .drain(..)
                .all(|reply| reply.get("result").is_some() || reply["error"]["code"].is_i64())
        );
    });
}

#[test]
fn a_damaged_reply_from_a_runner_fails_only_its_own_call() {
    let samples = [
        json!({ "result": [1, { "a": 0.5 }], "error": "b", "exit": 1, "images": ["iVBORw0KGgo="] }),
        json!({ "needs": { "imports": ["a.b"], "script": "dependencies = ['c>=1']" } }),
        json!({ "timed_out": true, "shadowed": true }),
    ];
    let home = Home::new();
    // Under this policy, nothing is asked of a registry.
    let mut client = home.mcp(&["--policy", "strict"]);
    cases(60, |random| {
        let sample = samples[random.usize(..3)].to_string();
        let reply = if random.u8(..8) == 0 { sample.into() } else { damaged(random, sample.as_bytes()) };
        let code = format!("import os; os.write(4, bytes({reply:?})); os._exit(1)");
        let result = client.call("run_python", json!({ "code": code }));
        assert!(result["success"] == false && result["error"].is_string(), "{result}");
    });
    assert_eq!(client.python("1 + 1"), 2);
}

fn name(random: &mut Rng) -> String {
    let words = "class from then default params fields self index str Params _ __ _names await constructor";
    let pieces: Vec<&str> = words.split(' ').chain(AWKWARD.iter().copied()).collect();
    joined(random, &pieces, 2)
}

fn schema(random: &mut Rng, depth: usize) -> Value {
    let inner = |random: &mut Rng| schema(random, depth - 1);
    match random.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => value(random, 1),
        1 => {
            json!({ "type": "string", "description": joined(random, AWKWARD, 6), "default": value(random, 1) })
        }
        2 => json!({ "enum": [value(random, 0), value(random, 0)] }),
        3 => json!({ "$ref": (["#", "#/properties/class", "#/absent"][random.usize(..3)]) }),
        4 => json!({ "type": ["array", "null", name(random)], "items": inner(random) }),
        5 => json!({ "anyOf": [inner(random), inner(random)] }),
        6 => json!({ "type": "object", "additionalProperties": inner(random) }),
        _ => record(random, depth - 1),
    }
}

fn record(random: &mut Rng, depth: usize) -> Value {
    let members: Value = (0..random.usize(..5)).map(|_| (name(random), schema(random, depth))).collect();
    // That bound makes the schema invalid, so any values will do as arguments.
    json!({ "type": "object", "properties": members, "minProperties": "none" })
}

#[test]
fn any_schema_gives_wrappers_that_load_and_send_the_original_names() {
    const PYTHON: &str = r#"
import ast, servers.s as s
ast.parse(open("/servers/s/__init__.pyi").read())
seen = []
for function, kind in zip(s.__all__[::2], s.__all__[1::2]):
    function, kind = getattr(s, function), getattr(s, kind)
    assert set(kind(**dict.fromkeys(kind._names)).model_dump()) == set(map(kind._names.get, kind._nullable))
    seen.append(await function(**{keyword: place for place, keyword in enumerate(kind._names)}))
seen"#;
    const TYPESCRIPT: &str = r#"
        const seen = [];
        for (const tools of [await import("servers/s"), await import("/servers/s/index.ts")]) {
            seen.push((await Promise.all(Object.values(tools).map((tool) => tool({})))).map((it) => it.tool));
        }
        seen"#;
    cases(1, |random| {
        let usable = |name: &String| !name.is_empty() && !name.contains(char::is_control);
        let names: BTreeSet<String> =
            (0..80).map(|_| name(random)).filter(usable).chain(["then".into()]).collect();
        let define = |name| {
            let description = joined(random, AWKWARD, 12);
            json!({ "name": name, "description": description, "inputSchema": record(random, 3), "outputSchema": record(random, 2) })
        };
        let tools: Vec<Value> = names.iter().map(define).collect();
        let home = serving(&json!(tools), false);
        let mut client = home.mcp(&[]);

        let seen = client.python(PYTHON);
        for (place, tool) in tools.iter().enumerate() {
            let keys = tool["inputSchema"]["properties"].as_object().unwrap().keys();
            assert_eq!(seen[place], json!({ "tool": tool["name"], "got": Value::from_iter(keys.zip(0..)) }));
        }
        let seen = succeeded(client.call("run_typescript", json!({ "code": TYPESCRIPT })))["result"].take();
        assert_eq!(serde_json::from_value::<[BTreeSet<String>; 2]>(seen).unwrap(), [names.clone(), names]);
    });
}
