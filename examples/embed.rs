//! Runs code in sandboxes from inside a Rust program, with no daemon: `cargo run --example embed`.

use std::time::Duration;

use sandboxd::{Config, Engine, Language, Request};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> sandboxd::Result<()> {
    let engine = Engine::open(Config::load(None)?).await?;

    let code = "def handler(args): return sum(args['numbers'])";
    let sum = Request::handler(Language::Python, code, json!({ "numbers": [1, 2, 39] }));
    let shout = Request::shell("tr a-z A-Z", None).stdin("hello");
    // Calls run side by side, each in its own sandbox.
    let (sum, shout) = tokio::join!(engine.run(sum.policy("strict")), engine.run(shout.policy("strict")));
    println!("sum: {}", sum.result.unwrap_or_default());
    println!("shout: {}", shout.stdout.unwrap_or_default());

    // Output can be had while the code still runs.
    let count = Request::shell("echo one; sleep 0.1; echo two", None).policy("strict");
    engine.run(count.on_output(|_, bytes| print!("{}", String::from_utf8_lossy(bytes)))).await;

    // A run that fails is an outcome, not an error.
    let slow = Request::shell("sleep 60", None).policy("strict").timeout(Duration::from_millis(200));
    println!("slow: {:?}", engine.run(slow).await.outcome);

    engine.shutdown().await;
    Ok(())
}
