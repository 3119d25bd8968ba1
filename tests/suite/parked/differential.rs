//! Seeded programs leave the same files, output and status on each kind of start as the bare runtime does.

use std::collections::BTreeMap;
use std::fs;
use std::time::SystemTime;

use crate::support::*;

struct Language {
    name: &'static str,
    /// Runs the program that standard input holds, with no runner of ours.
    bare: &'static str,
    /// Python's are slow ones, to be done ahead.
    imports: &'static str,
    /// Each begins with a line of `---` and its name.
    fragments: &'static str,
    endings: &'static [&'static str],
    /// A stack trace has the runner's frames, and so is not compared.
    has_same_stderr: bool,
}

const PYTHON: Language = Language {
    name: "python",
    bare: "cat >/code/main.py; PYTHONPATH=/workspace python3 /code/main.py </dev/null",
    imports: "import ctypes, gzip, logging, os, signal, sys, threading, time\nimport atexit",
    fragments: include_str!("fragments_py.txt"),
    endings: &[
        "",
        "sys.exit(3)",
        "sys.exit('gave up')",
        "raise ValueError('bad')",
        "raise KeyboardInterrupt",
    ],
    has_same_stderr: true,
};

const JAVASCRIPT: Language = Language {
    name: "javascript",
    bare: "cat >/code/main.mjs; deno run -A /code/main.mjs </dev/null",
    imports: "import fs from 'node:fs';\nimport process from 'node:process';\nimport { setTimeout } from 'node:timers';",
    fragments: include_str!("fragments_js.txt"),
    endings: &["", "console.log('last');"],
    has_same_stderr: false,
};

/// The workspace's modules, whose imports have side effects.
const MODULES: [(&str, &str); 4] = [
    ("journal.py", "file = open('out/journal', 'w')\nfile.write('imported\\n')"),
    ("journal.mjs", "Deno.writeTextFileSync('out/journal', 'imported', { append: true });"),
    ("mode.py", "import os\nMODE = os.environ.get('MODE')"),
    (
        "monitor.py",
        "import atexit, threading
stop = threading.Event()
thread = threading.Thread(target=stop.wait, daemon=True)
thread.start()
atexit.register(lambda: (stop.set(), thread.join()))",
    ),
];

impl Language {
    /// Each fragment by itself, since one that needs a real exit would cover for another, and then some mixtures.
    fn programs(&self, mixtures: u64) -> Vec<String> {
        let mut random = seeded(13);
        let mut fragments: Vec<&str> =
            self.fragments.split("--- ").filter_map(|named| Some(named.split_once('\n')?.1)).collect();
        let mut bodies: Vec<String> = fragments.iter().map(ToString::to_string).collect();
        for _ in 0..mixtures * setting("SANDBOXD_TEST_CASES", 1) {
            random.shuffle(&mut fragments);
            let ending = self.endings[random.usize(..self.endings.len())];
            bodies.push(fragments[..random.usize(1..=3)].concat() + ending);
        }
        bodies.iter().map(|body| format!("{}\n{body}\n", self.imports)).collect()
    }
}

#[derive(Debug, PartialEq)]
struct Traces {
    status: Value,
    stdout: Value,
    stderr: Option<Value>,
    files: BTreeMap<String, Vec<u8>>,
}

struct Bench {
    run: Started,
    home: Home,
}

impl Bench {
    fn new(start: Start, home: Home) -> Self {
        let home = home.env("SANDBOXD_TEST_START", "its own");
        home.start_as(start, "filesystem.workspace = 'persistent'");
        let mut run = Started::on(start, &home, home.daemon());
        for (path, content) in MODULES {
            run.client.call("write_file", json!({ "path": path, "content": content }));
        }
        run.client.shell("mkdir out; touch began");
        Self { run, home }
    }

    /// What a call leaves in an empty `out`, if it was parked, forked and primed as `wanted`.
    fn traces(&mut self, language: &Language, call: (&str, &Value), wanted: [bool; 3]) -> Traces {
        let workspace = self.home.workspace("default");
        let files = || fs::read_dir(workspace.join("out")).unwrap().map(|entry| entry.unwrap().path());
        let mut result = wait_for(&format!("the start {wanted:?}"), || {
            files().for_each(|path| fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)).unwrap());
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
            fs::write(workspace.join("began"), now.to_string()).unwrap();
            let (result, start) = self.run.call_once(call.0, call.1);
            (start == wanted).then_some(result)
        });
        let named = |path: std::path::PathBuf| {
            (path.file_name().unwrap().display().to_string(), fs::read(&path).unwrap_or_default())
        };
        Traces {
            status: result["exit_code"].take(),
            stdout: result["stdout"].take(),
            stderr: language.has_same_stderr.then(|| result["stderr"].take()),
            files: files().map(named).collect(),
        }
    }
}

fn compare(language: &Language, starts: &[Start], mixtures: u64, home: impl Fn() -> Home) {
    let mut bare = Bench::new(Start::Cold, home());
    let mut benches: Vec<Bench> = starts.iter().map(|start| Bench::new(*start, home())).collect();
    let is_python = language.name == "python";
    let mut differences = Vec::new();
    for program in language.programs(mixtures) {
        // A first statement that is no import keeps the rest from being done ahead.
        let text = |is_primed: bool| format!("{}\n{program}", if is_primed { "" } else { "0" });
        let by_shell = json!({ "command": language.bare, "stdin": text(false) });
        let expected = bare.traces(language, ("shell", &by_shell), [false; 3]);
        for bench in &mut benches {
            let start = bench.run.start;
            let (is_parked, is_forked) = (start != Start::Cold, is_python && start == Start::Forked);
            for is_primed in [false, true] {
                if is_primed && !(is_python && is_parked) {
                    continue;
                }
                let call = json!({ "language": language.name, "code": text(is_primed) });
                let got = bench.traces(language, ("execute_code", &call), [is_parked, is_forked, is_primed]);
                if got != expected {
                    differences
                        .push(format!("{start:?}, primed {is_primed}:\n{program}{got:?}\n{expected:?}"));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

mod toolchains {
    use super::*;

    #[test]
    fn python_programs_end_as_under_the_bare_runtime() {
        compare(&PYTHON, &Start::ALL, 12, Home::new);
    }

    #[test]
    fn so_they_do_under_the_oldest_and_newest_python() {
        for version in ["3.9", "3.14"] {
            compare(&PYTHON, &[Start::Forked], 4, || crate::parked::home_with_python(version));
        }
    }

    #[test]
    fn javascript_programs_end_as_under_the_bare_runtime() {
        compare(&JAVASCRIPT, &[Start::Cold, Start::Parked], 6, Home::new);
    }
}
