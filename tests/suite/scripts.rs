//! `sandboxctl run FILE`, and `--out`.

use crate::support::*;

const LIST_CODE: &str = "os.system('cd /code; find . -type f | sort | xargs')";

#[test]
fn python_gets_its_arguments_streams_and_exit_status() {
    let home = Home::new();
    let code = "import argparse, sys\np = argparse.ArgumentParser()\np.add_argument('--json', action='store_true')\n\
        p.add_argument('--out')\np.add_argument('rest', nargs='*')\nprint(vars(p.parse_args()), flush=True)\nsys.exit(int(input()))";
    home.write("project/tool.py", code);
    let mut running = home.sandboxctl(&["run", "tool.py", "--json", "--out", "a b", "--", "-v", ""]).start();
    running.await_stdout("{'json': True, 'out': 'a b', 'rest': ['-v', '']}\n");
    running.write("7\n");
    assert_eq!(running.wait().exits(7).stderr, "");
    assert_has(&home.ctl(&["run", "tool.py", "--help"]).ok(), "usage: tool.py");
    let result = home.sandboxctl(&["run", "--json", "tool.py"]).feed("3").exits(3).json();
    assert_has(&result["stdout"], "'json': False");
}

#[test]
fn a_script_sees_the_modules_that_it_imports_and_nothing_else_of_its_folder() {
    let home = Home::new();
    let _daemon = home.daemon();
    for (path, content) in [
        (
            "main.py",
            &*format!(
                "'import unused'\nimport os, helper\nfrom pkg import inner\nprint(helper.n + inner.n, flush=True)\n{LIST_CODE}"
            ),
        ),
        ("helper.py", "print('once')\nn = 40"),
        ("pkg/__init__.py", ""),
        ("pkg/inner.py", "from .deep import n"),
        ("pkg/deep.py", "n = 2"),
        ("pkg/unused.py", ""),
        ("unused.py", ""),
        (".env", "canary"),
    ] {
        home.write(&format!("tools/{path}"), content);
    }
    let seen = "once\n42\n./helper.py ./main.py ./pkg/__init__.py ./pkg/deep.py ./pkg/inner.py\n";
    assert_eq!(home.ctl(&["run", "--policy", "strict", "../tools/main.py"]).ok(), seen);
    assert_eq!(home.ctl(&["history", "--json"]).json()[0]["policy"], "strict");
}

#[test]
fn javascript_and_typescript_get_their_modules_in_either_system() {
    let home = Home::new();
    for (path, content) in [
        (
            "main.ts",
            "import { n } from './lib/a';\nimport data from './data.json' with { type: 'json' };\n// import './unused.ts'\n\
            console.log(`${n + data.n} ${Deno.args} ${[...Deno.readDirSync('/code')].map((e) => e.name).sort()}`); Deno.exit(5);",
        ),
        ("lib/a.ts", "export const n: number = (await import('../b.mjs')).n;"),
        ("b.mjs", "export const n = 40;"),
        ("data.json", "{ \"n\": 2 }"),
        ("unused.ts", ""),
        (
            "old.js",
            "#!/usr/bin/env node\nconsole.log(`${require('./c').n + require('./data').n} ${process.argv.slice(2)}`);",
        ),
        ("c.js", "exports.n = 1;"),
    ] {
        home.write(&format!("project/{path}"), content);
    }
    assert_eq!(
        home.ctl(&["run", "main.ts", "-c", "x"]).exits(5).stdout,
        "42 -c,x b.mjs,data.json,lib,main.ts\n"
    );
    assert_eq!(home.ctl(&["run", "old.js", "--help"]).ok(), "3 --help\n");
}

#[test]
fn a_shell_script_gets_what_it_sources() {
    let home = Home::new();
    home.write("project/tool", "#!/bin/sh\nsource \"$(dirname \"$0\")/lib/a.sh\"\n# source unused.sh\necho $n \"$1\" $(ls /code); exit 9");
    home.write("project/lib/a.sh", ". \"${BASH_SOURCE%/*}/b.sh\"");
    home.write("project/lib/b.sh", "n=42");
    home.write("project/unused.sh", "");
    assert_eq!(home.ctl(&["run", "tool", "a  b"]).exits(9).stdout, "42 a  b lib tool\n");
}

#[test]
fn an_import_cannot_fetch_what_is_hidden_outside_or_no_module() {
    let home = Home::new();
    let try_each = "for (const load of [() => require('./own.json'), () => require('./.hidden.json'), () => require('./key.pem'),\n\
        () => require('../outside.json')]) try { console.log(load()); } catch (error) { console.log(error.code); }";
    home.write("project/main.js", try_each);
    home.write("project/own.json", "\"own\"");
    for path in ["project/.hidden.json", "project/key.pem", "outside.json"] {
        home.write(path, "\"canary\"");
    }
    assert_eq!(home.ctl(&["run", "main.js"]).ok(), format!("own\n{}", "MODULE_NOT_FOUND\n".repeat(3)));
    std::os::unix::fs::symlink("../outside.json", home.path("project/link.json")).unwrap();
    home.write("project/linked.js", "console.log(require('./link.json'))");
    home.ctl(&["run", "linked.js"]).fails(125, "cannot read the import link.json: a symlink");
}

#[test]
fn with_here_a_script_runs_in_place() {
    let home = Home::new();
    home.write("project/data.txt", "beside it");
    home.write(
        "project/main.py",
        "import pathlib; print(pathlib.Path(__file__).with_name('data.txt').read_text())",
    );
    home.ctl(&["run", "main.py"]).fails(1, "FileNotFoundError");
    assert_eq!(home.ctl(&["run", "--here", "main.py"]).ok(), "beside it\n");
}

#[test]
fn mistakes_are_named() {
    let home = Home::new();
    home.write("project/notes.txt", "hello");
    home.write("project/broken.py", "\nif");
    home.write("project/needy.py", "import not_installed_anywhere");
    home.write("project/slow.sh", "sleep 600");
    home.write("project/huge.py", "#".repeat(9 << 20));
    for (args, status, error) in [
        (&["absent.py"][..], 125, "cannot read absent.py: No such file"),
        (&["."], 125, "it is a folder"),
        (&["notes.txt"], 125, "cannot tell the language of notes.txt"),
        (&["huge.py"], 125, "8MiB in all"),
        (&["broken.py"], 1, "broken.py\", line 2"),
        (&["--policy", "strict", "needy.py"], 1, "packages.install"),
        (&["--timeout", "3s", "slow.sh"], 124, "timed out"),
        (&["python", "broken.py"], 2, "leave the language out"),
        (&["-c", "1", "broken.py"], 2, "need a language"),
    ] {
        home.ctl(&[&["run"], args].concat()).fails(status, error);
    }
}

#[test]
fn out_gets_what_the_run_made_under_any_policy_and_engine() {
    let code = "import os\nos.makedirs('d', exist_ok=True)\nfor n in range(120): open(f'd/{n}', 'w').write(str(n))\n\
        os.system('ln -sf d/1 link; mkfifo pipe')\nraise SystemExit(1)";
    for with_daemon in [false, true] {
        let home = Home::new();
        let _daemon = with_daemon.then(|| home.daemon());
        home.write("project/make.py", code);
        home.bash(&[], "touch older").ok();
        for policy in ["strict", "standard"] {
            for (form, args) in [("file", &["make.py"][..]), ("code", &["python", "-c", code])] {
                let out = format!("project/{policy}/{form}");
                home.ctl(&[&["run", "--policy", policy, "--out", &home.path(&out)], args].concat()).exits(1);
                assert_eq!((home.list(&out), home.list(&format!("{out}/d")).len()), (vec!["d".into()], 120));
                assert_eq!(home.read(&format!("{out}/d/119")), "119");
            }
            assert_eq!(home.workspace("default").join("d").exists(), policy == "standard");
        }
        eventually("nothing is kept for strict", || {
            home.list(".local/state/sandboxd/workspaces/.transient").is_empty()
        });
    }
}

#[test]
fn out_follows_no_symlink_that_leads_out_of_its_folder() {
    let home = Home::new();
    home.write("outside/f", "canary");
    std::os::unix::fs::symlink(home.path("outside"), home.folder("project/out") + "/d").unwrap();
    home.write("project/make.sh", "mkdir d; echo new | tee d/f plain");
    home.ctl(&["run", "--out", "out", "make.sh"]).fails(125, "leads outside");
    assert_eq!((home.read("outside/f"), home.read("project/out/plain")), ("canary".into(), "new\n".into()));
}

mod toolchains {
    use super::*;

    #[test]
    fn go_gets_its_arguments_and_exit_status() {
        let home = Home::with_go();
        let code =
            "package main\nimport (\"fmt\"; \"os\")\nfunc main() { fmt.Println(os.Args[1:]); os.Exit(4) }";
        home.write("project/tool.go", code);
        assert_eq!(home.ctl(&["run", "tool.go", "-n", "1"]).exits(4).stdout, "[-n 1]\n");
        home.write("project/SAVED.GO", format!("\u{feff}{code}").replace('\n', "\r\n"));
        assert_eq!(home.ctl(&["run", "--here", "SAVED.GO", "a"]).exits(4).stdout, "[a]\n");
    }
}

mod online {
    use super::*;

    #[test]
    fn a_scripts_dependencies_are_installed_without_asking() {
        let home = Home::new().online();
        home.write("project/main.py", "import helper; print(helper.inflection.camelize('a_b'))");
        home.write("project/helper.py", "import inflection");
        home.write(
            "project/pinned.py",
            "# /// script\n# dependencies = [\"six==1.16.0\"]\n# ///\nimport six; print(six.__version__)",
        );
        home.write("project/main.ts", "import ms from 'ms'; console.log(ms(60000));");
        assert_has(&home.ctl(&["run", "--json", "main.py"]).exits(0).json()["installed"], "inflection");
        assert_eq!(home.ctl(&["run", "main.py"]).ok(), "AB\n");
        assert_eq!(home.ctl(&["run", "pinned.py"]).ok(), "1.16.0\n");
        assert_eq!(home.ctl(&["run", "main.ts"]).ok(), "1m\n");
    }

    #[test]
    fn out_gets_the_figures_of_both_forms() {
        let home = Home::new().online();
        let code = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()\nplt.plot([2, 1]);";
        home.write("project/plot.py", code);
        for (out, args) in [("code", &["python", "-c", code][..]), ("file", &["plot.py"])] {
            home.ctl(&[&["run", "--out", out], args].concat()).ok();
            assert_eq!(home.list(&format!("project/{out}")), ["figure-1.png", "figure-2.png"]);
            assert!(
                std::fs::read(home.path(&format!("project/{out}/figure-2.png")))
                    .unwrap()
                    .starts_with(b"\x89PNG")
            );
        }
    }
}

#[test]
fn a_shell_script_runs_the_same_however_it_was_saved() {
    let main = "#!/bin/bash\nset -e\nsource \"$(dirname \"${BASH_SOURCE[0]}\")/Lib.SH\"\n\nmkdir \\\n  /tmp/$name\n\
        cat <<END\n$(ls /tmp | grep out) $1\nEND\n";
    for (mark, ending) in [("", "\n"), ("", "\r\n"), ("\u{feff}", "\r\n"), ("\u{feff}", "\n"), ("", "\r")] {
        let home = Home::new();
        let saved = |text: &str| format!("{mark}{}", text.replace('\n', ending));
        home.write("project/a.sh", saved(main));
        home.write("project/Lib.SH", saved("# shared\nname=out\n"));
        for options in [&[][..], &["--here"], &["--here", "--write"]] {
            let output = home.ctl(&[&["run"], options, &["a.sh", "x"]].concat()).ok();
            assert_eq!(output, "out x\n", "{mark:?} {ending:?} {options:?}");
        }
        assert_eq!(home.read("project/a.sh"), saved(main));
    }
}

#[test]
fn carriage_returns_that_are_data_are_kept() {
    let home = Home::new();
    home.write("project/a.sh", "cat <<END\nGET / HTTP/1.0\r\n\r\nEND\n");
    assert_eq!(home.ctl(&["run", "a.sh"]).ok(), "GET / HTTP/1.0\r\n\r\n");
}

#[test]
fn the_language_is_told_whatever_the_letter_case_mark_and_line_endings() {
    let home = Home::new();
    for (name, code) in [
        ("S.PY", "print(42)"),
        ("S.Sh", "echo 42"),
        ("S.JS", "console.log(42)"),
        ("S.CJS", "console.log(require('os') && 42)"),
        ("S.TS", "const n: number = 42;\nconsole.log(n)"),
        ("python-tool", "#!/usr/bin/env\tpython3\nprint(42)"),
        ("shell-tool", "#!/bin/sh\necho 42"),
        ("node-tool", "#!/usr/bin/env node\nconsole.log(42)"),
    ] {
        home.write(&format!("project/{name}"), format!("\u{feff}{code}\n").replace('\n', "\r\n"));
        assert_eq!(home.ctl(&["run", name]).ok(), "42\n", "{name}");
        assert_eq!(home.ctl(&["run", "--here", name]).ok(), "42\n", "{name}");
    }
    home.write("project/wide.py", b"\xff\xfe1\0");
    home.ctl(&["run", "wide.py"]).fails(125, "it is in UTF-16; save it as UTF-8");
}
