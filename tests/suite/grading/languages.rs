//! The languages that are defined by data: ours, on Debian's toolchains, and the config's.

use super::*;
use crate::doctor::check;

fn offered(client: &mut Client) -> Value {
    let tool = client.tools().into_iter().find(|tool| tool["name"] == "execute_code").unwrap();
    tool["inputSchema"]["properties"]["language"]["enum"].clone()
}

#[track_caller]
fn run(client: &mut Client, language: &str, code: &str, more: Value) -> Value {
    client.call("execute_code", with(json!({ "language": language, "code": code }), more))
}

/// Its compiler turns `say` into `echo`, and notes when it ran. It is in a folder that runs do not otherwise see.
fn home_with_own_language() -> Home {
    let home = Home::new();
    let compiler = "#!/bin/sh\ngrep -q say main.say || { echo 'nothing is said' >&2; exit 3; }
        mkdir -p out && sed \"s/say/echo/; s/BUILT/$(date +%s%N)/\" main.say >out/main.sh";
    home.script("sayer/bin/sayc", compiler);
    let folder = home.path("sayer");
    home.config(&format!(
        "[languages.say]\nfile = 'main.say'\ncompile = 'sayc'\nrun = 'sh /code/out/main.sh'\nfolder = '{folder}'
        [languages.gone]\nfile = 'main.gone'\nrun = 'gone-lang /code/main.gone'\npackage = 'gone-dev'"
    ));
    home
}

#[test]
fn an_operator_adds_a_language_in_the_config() {
    let home = home_with_own_language();
    let mut client = home.mcp(&[]);
    assert_has(&offered(&mut client), "\"say\"");
    for session in ["", "s"] {
        let more = json!({ "args": ["a b", "$(c)"], "stdin": "d", "session": session });
        let result = succeeded(run(&mut client, " SAY", "say \"$1|$2|$(cat)\"", more));
        assert_eq!(result["stdout"], "a b|$(c)|d\n");
    }
    assert_verdicts(
        &grade(&mut client, "say", "say $1 $(cat)", &[("1", "a 1"), ("1", "a 2")], json!({ "args": ["a"] })),
        "ok wrong",
    );
    assert_eq!(client.shell(&format!("ls {} 2>/dev/null | wc -l", home.path("sayer"))), "0\n");
}

#[test]
fn the_command_line_takes_any_language() {
    let home = home_with_own_language();
    assert_eq!(home.ctl(&["run", "say", "-c", "say hello"]).ok(), "hello\n");
    home.ctl(&["run", "cobol", "--code=1"]).fails(125, "unknown language `cobol`");
    home.ctl(&["run", &home.write("main.say", "")]).fails(125, "`run LANGUAGE --file FILE`");
}

#[test]
fn a_program_is_compiled_once_for_all_its_cases_and_calls() {
    let home = home_with_own_language();
    let mut client = home.mcp(&[]);
    let mut builds = |code| {
        let result = succeeded(run(&mut client, "say", code, json!({ "cases": [{}, {}, {}] })));
        let outputs = result["cases"].as_array().unwrap().iter().map(|case| case["stdout"].to_string());
        std::collections::BTreeSet::from_iter(outputs)
    };
    let first = builds("say BUILT");
    assert_eq!(first.len(), 1);
    assert_eq!(builds("say BUILT"), first);
    assert_ne!(builds("say  BUILT"), first);
}

#[test]
fn a_compile_error_has_the_compilers_message_and_no_cases() {
    let home = home_with_own_language();
    let mut client = home.mcp(&[]);
    for more in [json!({}), json!({ "cases": [{}] })] {
        let result = run(&mut client, "say", "silence", more);
        assert_failed(&result, "error", "compilation failed");
        assert_eq!((&result["stderr"], &result["exit_code"]), (&json!("nothing is said\n"), &json!(3)));
        assert_eq!((result.get("cases"), result.get("passed")), (None, None));
    }
}

#[test]
fn one_that_is_missing_is_not_offered_and_names_its_package() {
    let home = home_with_own_language();
    let mut client = home.mcp(&[]);
    assert!(!offered(&mut client).to_string().contains("gone"));
    assert_failed(
        &run(&mut client, "gone", "1", json!({})),
        "setup_failed",
        "install the `gone-dev` package",
    );
    assert_failed(&run(&mut client, "cobol", "1", json!({})), "refused", ", say");

    home.policy("offline", "extends = 'standard'\npackages.install = false");
    home.config(&format!(
        "default_policy = 'offline'\npolicies = []\n{}",
        home.read(".config/sandboxd/sandboxd.toml")
    ));
    let report = home.ctl(&["doctor", "--json"]).exits(0).json();
    assert_eq!(
        (&check(&report, "say")["status"], &check(&report, "gone")["status"]),
        (&json!("ok"), &json!("missing"))
    );
    assert_eq!(check(&report, "gone")["hint"], "install the `gone-dev` package");
}

#[test]
fn a_definition_that_cannot_be_used_is_refused() {
    let home = Home::new();
    for (text, error) in [
        ("[languages.a]\nfile = '../a'\nrun = 'a'", "must be a file's name without a folder"),
        ("[languages.a]\nfile = 'a'\nrun = ' '", "a command cannot be empty"),
        ("[languages.a]\nfile = 'a'\nrun = 'a'\ncompiler = 'b'", "did you mean `compile`?"),
        ("[languages.python]\nfile = 'a'\nrun = 'a'", "`python`, which has a runtime of its own"),
    ] {
        home.config(text);
        home.sandboxd(&["--check"]).run().fails(1, error);
    }
    home.config(&format!("[languages.a]\nfile = 'a'\nrun = 'cat'\nfolder = '{}'", home.path("")));
    assert_failed(&run(&mut home.mcp(&[]), "a", "", json!({})), "setup_failed", "which no run may see");
}

mod toolchains {
    use super::*;

    const RUST: &str = "fn main() { let mut s = String::new(); std::io::stdin().read_line(&mut s).unwrap();
        println!(\"{}\", s.trim().parse::<i32>().unwrap() * 2); }";

    /// Each doubles the number on its standard input.
    const DOUBLERS: [(&str, &str); 9] = [
        ("c", "#include <stdio.h>\n#include <math.h>\nint main() { double n; scanf(\"%lf\", &n); printf(\"%g\\n\", sqrt(4 * n * n)); }"),
        ("cpp", "#include <iostream>\nint main() { int n; std::cin >> n; std::cout << n * 2; }"),
        ("rust", RUST),
        ("java", "package a.b;\nclass Twice { static int of(int n) { return n * 2; } }
public final class Solution { public static void main(String[] a) { System.out.println(Twice.of(new java.util.Scanner(System.in).nextInt())); } }"),
        ("ruby", "require 'json'\nputs JSON.parse(gets) * 2"),
        ("r", "cat(scan(file('stdin'), quiet = TRUE) * 2)"),
        ("php", "echo fgets(STDIN) * 2;"),
        ("lua", "print(io.read('n') * 2)"),
        ("perl", "use strict; print <STDIN> * 2;"),
    ];

    mod online {
        use super::*;

        /// A home has no rustup, so this is Debian's rustc.
        #[test]
        fn each_of_ours_runs_alone_and_on_cases() {
            let home = Home::new();
            let mut client = home.mcp(&[]);
            for (language, code) in DOUBLERS {
                assert_has(&offered(&mut client), &format!("\"{language}\""));
                let result = succeeded(run(&mut client, language, code, json!({ "stdin": "21\n" })));
                assert_eq!(
                    (result["stdout"].as_str().unwrap().trim(), &result["stderr"]),
                    ("42", &json!("")),
                    "{language}"
                );
                let limits = json!({ "memory": "256MiB" });
                assert_verdicts(
                    &grade(&mut client, language, code, &[("2\n", "4"), ("2\n", "5")], limits),
                    "ok wrong",
                );
                let broken = run(&mut client, language, "(((", json!({}));
                assert_eq!(broken["outcome"], "error", "{language}: {broken:#}");
                assert_ne!(broken["stderr"], "", "{language}");
            }
        }

        #[test]
        fn an_image_has_its_own_languages() {
            let home = Home::new();
            home.ctl(&["image", "import", &places::installed("image/debian.tar"), "debian"]).ok();
            let mut client = home.mcp(&["--image", "debian"]);
            let names = offered(&mut client).to_string();
            assert!(names.contains("perl") && !names.contains("ruby"), "{names}");
            let release = client.shell("cat /usr/lib/os-release");
            assert_verdicts(
                &grade(&mut client, "perl", "print `cat /usr/lib/os-release`", &[("", &release)], json!({})),
                "ok",
            );
            assert_failed(
                &run(&mut client, "ruby", "1", json!({})),
                "setup_failed",
                "image `debian` has no `ruby`",
            );
        }

        #[test]
        fn java_starts_whichever_class_has_main() {
            let code = "class Other { public static void main(String[] a) { assert a.length == 0; } }";
            let home = Home::new();
            let mut client = home.mcp(&[]);
            succeeded(run(&mut client, "java", code, json!({})));
            assert_has(&run(&mut client, "java", code, json!({ "args": ["x"] }))["stderr"], "AssertionError");
        }

        #[test]
        fn go_is_compiled_once_too() {
            let code =
                "package main\nimport \"fmt\"\nfunc main() { var n int; fmt.Scan(&n); fmt.Println(n * 2) }";
            let home = Home::with_go();
            let mut client = home.mcp(&[]);
            assert_verdicts(
                &grade(&mut client, "go", code, &[("2", "4"), ("2", "5")], json!({})),
                "ok wrong",
            );
            let broken = grade(&mut client, "go", "package main\nfunc main() { x }", &[("", "")], json!({}));
            assert_failed(&broken, "error", "undefined: x");
        }

        #[test]
        fn rust_takes_rustups_default_toolchain_if_there_is_one() {
            let home = Home::new();
            home.write(".rustup/settings.toml", "version = '12'\ndefault_toolchain = 'stable-test'");
            let link = format!("{}/stable-test", home.folder(".rustup/toolchains"));
            std::os::unix::fs::symlink(places::installed("rust"), link).unwrap();
            let mut client = home.mcp(&[]);
            assert_verdicts(&grade(&mut client, "rust", RUST, &[("2", "4")], json!({})), "ok");
            let version =
                "fn main() { std::process::Command::new(\"rustc\").arg(\"-V\").status().unwrap(); }";
            let expected = home.command(places::installed("rust/bin/rustc")).arg("-V").run().ok();
            assert_eq!(run(&mut client, "rust", version, json!({ "session": "s" }))["stdout"], expected);
        }
    }

    #[test]
    fn sql_runs_standard_input_first() {
        let home = Home::new();
        let mut client = home.mcp(&[]);
        assert_eq!(succeeded(run(&mut client, "sql", "select 6 * 7;", json!({})))["stdout"], "42\n");
        let cases = [("create table t(n); insert into t values (1), (2);", "2|3"), ("", "")];
        let result = grade(&mut client, "sql", "select count(*), sum(n) from t;", &cases, json!({}));
        assert_verdicts(&result, "ok error");
        assert_has(&result["cases"][1]["stderr"], "no such table");
    }

    #[test]
    fn a_compiler_is_confined_and_sees_the_workspace() {
        let home = Home::new();
        let secret = home.write("secret.h", "#define N 1");
        let mut client = home.mcp(&[]);
        let program = |header: &str| format!("#include \"{header}\"\nint main() {{ return N - 1; }}");
        client.shell("echo '#define N 1' >own.h");
        succeeded(run(&mut client, "c", &program("own.h"), json!({})));
        for more in [json!({}), json!({ "cases": [{}] })] {
            assert_has(
                &run(&mut client, "c", &program(&secret), more)["stderr"],
                "No such file or directory",
            );
        }
    }

    #[test]
    fn a_deep_recursion_fits_and_even_a_brief_peak_counts() {
        let code = "#include <stdio.h>
            int down(int n) { volatile char frame[1024]; frame[0] = 1; return n ? down(n - 1) + frame[0] : 0; }
            int main() { int n; scanf(\"%d\", &n); printf(\"%d\", down(n)); }";
        let cases = [("20000", "20000"), ("40000", "40000"), ("40000", "40000"), ("40000", "40000")];
        let result = grade(&mut Home::new().mcp(&[]), "c", code, &cases, json!({ "memory": "36MiB" }));
        assert_verdicts(&result, "ok memory memory memory");
    }

    #[test]
    fn a_cases_limits_are_not_the_compilers() {
        let code = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>
            int main() { int n = getchar(); if (n == 's') abort();
            if (n == 'm') { char *hog = malloc(64 << 20); memset(hog, 1, 64 << 20); write(2, hog, 1); sleep(30); }
            printf(\"%ld\", (long)lseek(0, 0, SEEK_END)); }";
        let checker = "#include <stdio.h>\nint main(int n, char **a) { puts(fgetc(fopen(a[2], \"r\")) == '3' ? \"OK\" : \"wrong\"); }";
        let more = json!({ "memory": "16MiB", "checker": checker, "checker_language": "c" });
        let cases = [("abc", ""), ("ab", ""), ("s", ""), ("m", "")];
        let result = grade(&mut Home::new().mcp(&[]), "c", code, &cases, more);
        assert_verdicts(&result, "ok wrong error memory");
        assert_eq!(result["cases"][2]["error"], "killed by SIGABRT");
    }
}
