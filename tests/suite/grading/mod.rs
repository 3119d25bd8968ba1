//! Languages that are defined by data, cases, and `/run_code`.

mod cases;
mod languages;
mod limits;
#[cfg(feature = "http")]
mod run_code;

use crate::support::*;

/// Prints the sum of the numbers on its standard input.
const SUM: &str = "print(sum(map(int, input().split())))";

/// The result of `execute_code` with these cases, each an input and its expected output, and with `more` arguments.
#[track_caller]
fn grade(client: &mut Client, language: &str, code: &str, cases: &[(&str, &str)], more: Value) -> Value {
    let cases = cases.iter().map(|(stdin, expected)| json!({ "stdin": stdin, "expected": expected }));
    let arguments = json!({ "language": language, "code": code, "cases": Value::from_iter(cases) });
    client.call("execute_code", with(arguments, more))
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// Asserts the verdicts, which are separated by spaces, and that the rest of the result agrees with them.
#[track_caller]
fn assert_verdicts(result: &Value, expected: &str) {
    let cases = result["cases"].as_array().unwrap_or_else(|| panic!("no cases: {result:#}"));
    let verdicts = Vec::from_iter(cases.iter().map(|case| case["verdict"].as_str().unwrap()));
    assert_eq!(verdicts.join(" "), expected.trim(), "{result:#}");
    let passed = verdicts.iter().filter(|verdict| **verdict == "ok").count();
    assert_eq!((&result["passed"], &result["success"]), (&json!(passed), &json!(passed == cases.len())));
}
