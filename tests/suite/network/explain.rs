//! `--explain` and `policy learn` name the line that a connection needs.

use super::*;

#[test]
fn explain_names_the_line_even_with_no_network() {
    let world = World::allowing(&[]);
    let explain = || world.sandboxctl(&["exec", "--explain", "--", "curl", "-s", "a.test"]).run();
    let file = world.home.path(".config/sandboxd/policies/net.toml");
    let way = format!("To allow it, add to the list `network.allow` in `{file}`: \"a.test\"");
    assert_has(
        &explain().exits(6).stderr,
        &format!("sandboxctl: `a.test` was refused: {NOT_ALLOWED}. {way}\n"),
    );
    assert_eq!(world.seen("request"), [""; 0]);
    world.allow(&["a.test"], "");
    let allowed = explain().exits(0);
    assert_eq!(allowed.stdout, "hello a.test\n");
    assert!(!allowed.stderr.contains("network"), "{}", allowed.stderr);
}

#[test]
fn learn_asks_at_a_terminal_and_grants_only_what_was_agreed() {
    let world = World::allowing(&[]);
    let learn = format!(
        "{} policy learn -- curl -s canary.test inner.test >learned.toml",
        places::program("sandboxctl").display()
    );
    let mut terminal = world.command("script").args(["-qec", &learn, "/dev/null"]).start();
    let agreed = [r#"network.allow = ["inner.test"]"#, r#"network.allow_private = ["192.0.2.1"]"#];
    let mut asked = Vec::new();
    eventually("it has no more questions", || {
        let shown = terminal.stdout();
        if let Some((before, _)) =
            shown.match_indices("? [y/N] ").nth(asked.len()).map(|(end, _)| shown.split_at(end))
        {
            let question = before.rsplit("Allow ").next().unwrap().to_owned();
            terminal.write(if agreed.iter().any(|line| question.ends_with(line)) { "y\n" } else { "n\n" });
            asked.push(question);
        }
        terminal.has_ended()
    });
    terminal.wait().exits(0);
    assert!(
        asked.iter().any(|question| question.ends_with(r#"network.allow = ["canary.test"]"#)),
        "{asked:?}"
    );
    assert!(!world.seen("lookup").contains(&"canary.test".into()));

    let learned: toml::Table = world.home.read("project/learned.toml").parse().unwrap();
    let network = json!({ "allow": ["inner.test"], "allow_private": ["192.0.2.1"] });
    assert_eq!(json!(learned), json!({ "extends": "strict", "network": network }));
    assert_run(
        &world.bash(&["--policy", "./learned.toml"], "curl -sS inner.test"),
        &["hello inner.test"],
        &[],
    );
}
