//! A script's leading imports, done ahead in a primed sandbox or, for a policy's preloads, in a template.
//!
//! Only known libraries are imported ahead, so the packages here take the names of some.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::packages::Registry;
use crate::support::*;

const PERSISTENT: &str = "filesystem.workspace = 'persistent'";

/// A template has no /proc.
const NOTE_PLACE: &str = "import os\nIN_TEMPLATE = not os.path.exists('/proc/self')";

/// A registry of packages that are each one module, with this code.
fn modules(modules: &[(&str, &str)]) -> Registry {
    let wheels = "wheel(name, '1.0', files={f'{name}/__init__.py': code})";
    Registry::with(&format!("for name, code in {}: {wheels}", json!(modules)))
}

fn start(registry: &Registry, start: Start, policy: &str) -> Started {
    registry.configure("");
    registry.home.start_as(start, policy);
    Started::on(start, &registry.home, registry.home.daemon())
}

fn install(run: &mut Started, package: &str) {
    succeeded(run.client.call("install_package", json!({ "package_manager": "pip", "package": package })));
}

#[track_caller]
fn assert_share_nothing(mut draw: impl FnMut() -> Value) {
    let draws = [draw(), draw(), draw()];
    for (a, b) in [(0, 1), (0, 2), (1, 2)] {
        for (name, value) in draws[a].as_object().unwrap() {
            assert_ne!(value, &draws[b][name], "{name}");
        }
    }
}

/// The `result` of a call whose imports were done ahead.
#[track_caller]
fn primed(run: &mut Started, code: &str) -> Value {
    succeeded(run.primed(code))["result"].take()
}

/// The results of a few calls, none of which has its imports done ahead although a control in between does.
#[track_caller]
fn never_primed(run: &mut Started, code: &str) -> [Value; 2] {
    [(); 2].map(|()| {
        let (result, [.., is_primed]) = run.call_once("run_python", &json!({ "code": code }));
        assert!(!is_primed, "{code}");
        // New each time, so that it takes as long as a trial and an import of `code` would.
        static CONTROLS: AtomicUsize = AtomicUsize::new(1);
        primed(run, &"import csv\n".repeat(CONTROLS.fetch_add(1, Ordering::Relaxed)));
        result
    })
}

#[test]
fn a_templates_children_share_no_random_numbers_files_or_changes() {
    let used = "import multiprocessing, random, tempfile, uuid\nrandom.random(); changes = []";
    let registry = modules(&[("idna", &format!("{NOTE_PLACE}\n{used}"))]);
    let mut run = start(&registry, Start::Forked, "packages.preload = ['idna']");
    let code = "import idna, os
from idna import multiprocessing, random, tempfile, uuid
for folder in '/tmp', '/dev/shm', '/workspace':
    assert os.listdir(folder) == []
    open(f'{folder}/mark', 'w').close()
assert idna.changes == [] and not hasattr(os, 'mark')
idna.changes.append(1); os.mark = 1
[idna.IN_TEMPLATE, {'random': random.random(), 'uuid4': str(uuid.uuid4()), 'name': tempfile.mktemp(),
 'authkey': multiprocessing.current_process().authkey.hex()}]";
    assert_share_nothing(|| {
        let mut result = primed(&mut run, code);
        assert_eq!(result[0], true);
        result[1].take()
    });
}

#[test]
fn a_preload_is_imported_ahead_only_for_a_script_that_starts_with_it() {
    let registry = modules(&[("idna", &format!("{NOTE_PLACE}\nMODE = os.environ.get('MODE')"))]);
    let mut run = start(&registry, Start::Forked, "packages.preload = ['idna']");
    assert_eq!(primed(&mut run, "import idna\nidna.IN_TEMPLATE"), true);
    assert_eq!(run.python("import sys\n'idna' in sys.modules"), false);
    assert_eq!(primed(&mut run, "import csv, sys\n'idna' in sys.modules"), false);
    assert_eq!(run.python("import os\nos.environ['MODE'] = 'set'\nimport idna\nidna.MODE"), "set");
}

#[test]
fn a_preload_with_files_or_a_generator_of_its_own_is_imported_in_each_sandbox() {
    let drawer = format!("{NOTE_PLACE}\nimport random\nown = random.Random()");
    let cacher =
        format!("{NOTE_PLACE}\nwith open(os.path.expanduser('~/cache'), 'w') as file: file.write('kept')");
    let registry = modules(&[("idna", &drawer), ("cycler", &cacher)]);
    let mut run = start(&registry, Start::Forked, "packages.preload = ['idna', 'cycler']");
    let draw = "import idna\nassert not idna.IN_TEMPLATE\n{'own': idna.own.random()}";
    assert_share_nothing(|| primed(&mut run, draw));
    let read = "import cycler\n[cycler.IN_TEMPLATE, open('/home/sandbox/cache').read()]";
    assert_eq!(primed(&mut run, read), json!([false, "kept"]));
}

#[test]
fn a_workspace_file_wins_over_a_module_that_was_imported_ahead() {
    let optional = "try:\n    from local_settings import WHO\nexcept ImportError:\n    WHO = 'nobody'";
    let settings = "import os\nif os.path.exists('matplotlibrc'): exec(open('matplotlibrc').read())";
    let registry = modules(&[("idna", &format!("import colorsys\n{optional}")), ("matplotlib", settings)]);
    let mut run =
        start(&registry, Start::Forked, &format!("{PERSISTENT}\npackages.preload = ['idna', 'matplotlib']"));
    let workspace = registry.home.workspace("default");
    for (file, code) in [
        ("idna.py", "import idna as found"),
        ("idna/__init__.py", "import idna as found"),
        ("colorsys.py", "from idna import colorsys as found"),
        ("local_settings.py", "import idna as found"),
        ("matplotlibrc", "import matplotlib as found"),
        ("csv.py", "import csv as found"),
    ] {
        let code = format!("{code}\ngetattr(found, 'WHO', 'nobody')");
        // An empty folder `idna` is left after the second, and shadows nothing.
        assert_eq!(primed(&mut run, &code), "nobody");
        let path = workspace.join(file);
        registry.home.write(path.to_str().unwrap(), "WHO = 'workspace'");
        for _ in 0..3 {
            assert_eq!(run.client.python(&code), "workspace", "{file}");
        }
        std::fs::remove_file(path).unwrap();
    }

    // The runner's own imports are no different.
    registry.home.write(workspace.join("ctypes.py").to_str().unwrap(), "WHO = 'workspace'");
    assert_eq!(run.python("pass\nimport ctypes\nctypes.WHO"), "workspace");
}

#[test]
fn an_import_done_ahead_sees_the_scripts_surroundings() {
    let notes = "import multiprocessing, os, sys
sys.path.insert(0, '/usr/vendored')
SEEN = [os.getcwd(), list(sys.argv), vars(sys.modules['__main__']).get('__file__')]";
    let registry = modules(&[("idna", notes)]);
    // The class comes back from the worker under the name `__mp_main__`, which multiprocessing sets on import.
    let code = "import idna
import multiprocessing
import sys
class Made: pass
def make(): return Made()
def handler():
    with multiprocessing.get_context('spawn').Pool(1) as pool:
        return [*idna.SEEN, sys.path[:2], type(pool.apply_async(make).get(120)) is Made]";
    for kind in Start::ALL {
        let mut run = start(&registry, kind, "packages.preload = ['idna']");
        assert_eq!(
            primed(&mut run, code),
            json!(["/workspace", ["/code/main.py"], "/code/main.py", ["/usr/vendored", "/workspace"], true])
        );
    }
}

#[test]
fn an_import_that_touches_the_workspace_runs_only_within_its_call() {
    let truncate = "open('/workspace/app.log', 'w').close()";
    let read = "with open('settings.txt') as file: VALUE = file.read()";
    // A stranger, a known library, and a known library that pulls in a stranger.
    let packages = [
        ("applog", truncate),
        ("idna", truncate),
        ("cycler", "import applog"),
        ("settings", read),
        ("mpmath", read),
        ("pytz", "from settings import VALUE"),
    ];
    let registry = modules(&packages);
    let preload = json!(packages.map(|(name, _)| name));
    let mut run = start(&registry, Start::Forked, &format!("{PERSISTENT}\npackages.preload = {preload}"));
    let workspace = registry.home.workspace("default");
    for name in ["applog", "idna", "cycler"] {
        never_primed(&mut run, &format!("import {name}\nprint('{name}', file=open('app.log', 'a'))"));
        assert_eq!(std::fs::read_to_string(workspace.join("app.log")).unwrap(), format!("{name}\n"));
    }
    for name in ["settings", "mpmath", "pytz"] {
        for value in ["old", "new"] {
            run.client.shell(&format!("printf {value} >settings.txt"));
            let [first, _] = never_primed(&mut run, &format!("import {name}\n{name}.VALUE"));
            assert_eq!(first["result"], value, "{name}");
        }
    }
}

#[test]
fn an_import_that_leaves_a_trace_is_not_done_ahead() {
    let thread = "import threading as t; own = t.Timer(600, int); own.daemon = True; own.start()";
    let cases = [
        ("idna", "print('hello')", "", json!(["hello"])),
        ("cycler", "import colorsys; 1 / 0", "", json!([])),
        ("mpmath", "file = open(__file__)", "print(mpmath.file.read(4))", json!(["file"])),
        ("pytz", "import mmap; shared = mmap.mmap(-1, 1)", "print(pytz.shared[0])", json!(["0"])),
        ("six", thread, "print(six.own.is_alive())", json!(["True"])),
        ("h11", "import signal; signal.alarm(600)", "print(h11.signal.alarm(0) > 0)", json!(["True"])),
        ("anyio", "import os; os.system('true')", "", json!([])),
    ];
    let registry = modules(&cases.each_ref().map(|(name, code, ..)| (*name, *code)));
    let preload = json!(cases.each_ref().map(|(name, ..)| *name));
    let mut run = start(&registry, Start::Forked, &format!("packages.preload = {preload}"));
    for (name, _, code, logs) in cases {
        for result in never_primed(&mut run, &format!("import {name}\n{code}")) {
            assert_eq!(result["logs"], logs, "{result:#}");
            assert_eq!(result["success"], name != "cycler", "{result:#}");
        }
    }
}

#[test]
fn a_package_or_version_that_a_caller_chose_never_runs_in_a_template() {
    let pth = json!(format!("import sys; exec({}, vars(sys))", json!(NOTE_PLACE)));
    let registry = Registry::with(&format!(
        "for version in '1.0', '2.0': wheel('idna', version, files={{'idna/__init__.py': {} + f'\\nVERSION = {{version}}'}})
wheel('beta', '1.0', files={{'beta.pth': {pth}}})",
        json!(NOTE_PLACE)
    ));
    let policy = format!("{PERSISTENT}\npackages = {{ install = true, preload = ['idna'] }}");
    let mut run = start(&registry, Start::Forked, &policy);
    let idna = "import idna\n[idna.VERSION, idna.IN_TEMPLATE]";
    assert_eq!(primed(&mut run, idna), json!([2.0, true]));
    // The second request is spelt as the preload is, and keeps the first one's version.
    for package in ["idna<2", "idna"] {
        install(&mut run, package);
        assert_eq!(primed(&mut run, idna)[1], false, "{package}");
    }
    install(&mut run, "beta");
    assert_eq!(run.python("import idna, sys\n[idna.IN_TEMPLATE, sys.IN_TEMPLATE]"), json!([false, false]));
}

#[test]
fn a_pth_file_and_a_startup_variable_run_only_within_a_call() {
    let pth = json!("import os; open('/workspace/starts', 'a').write('p')");
    let registry = Registry::with(&format!("wheel('beta', '1.0', files={{'beta.pth': {pth}}})"));
    let policy = format!("{PERSISTENT}\npackages.preload = ['beta']");
    let mut run = start(&registry, Start::Parked, &policy);
    let starts = registry.home.workspace("default").join("starts");
    for round in 1..=3 {
        assert_eq!(run.client.python("import csv\n1"), 1);
        run.await_parked(1);
        assert_eq!(std::fs::read_to_string(&starts).unwrap(), "p".repeat(round));
    }

    let mut run = Started::new(Start::Parked, &format!("{PERSISTENT}\nenv.BASH_ENV = '/workspace/rc'"));
    for round in 1..=3 {
        run.client.shell(&format!("echo 'ROUND={round}' >rc"));
        assert_eq!(run.client.shell("echo $ROUND"), format!("{round}\n"));
    }
}

mod online {
    use super::*;

    #[test]
    fn the_data_libraries_are_imported_ahead_and_draw_their_own_numbers() {
        let home = Home::new().online();
        home.start_as(Start::Forked, "packages.preload = ['pandas', 'matplotlib', 'scikit-learn']");
        let mut run = Started::on(Start::Forked, &home, home.daemon());
        let code = "import pandas, numpy.random
{'global': numpy.random.random(), 'new': numpy.random.default_rng().random()}";
        assert_share_nothing(|| primed(&mut run, code));
        let plot = "import matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.get_fignums()";
        assert_eq!(primed(&mut run, plot), json!([]));

        let pool = "pass\nimport joblib\njoblib.Parallel(n_jobs=2)(joblib.delayed(abs)(n) for n in (-1, -2))";
        let result = succeeded(run.call("run_python", json!({ "code": pool })));
        assert_eq!((&result["result"], &result["logs"]), (&json!([1, 2]), &json!([])));
    }
}

#[test]
fn code_that_awaits_finds_asyncio_imported_in_any_kind_of_start() {
    let registry = modules(&[]);
    let mut run = start(&registry, Start::Forked, "");
    let note = "import sys\nearly = 'asyncio' in sys.modules\n";
    let awaiting = ["async def handler(params): return early", "async def get(): return early\nawait get()"];
    for (rest, is_first) in awaiting.into_iter().zip([true, false]) {
        let code = format!("{note}{rest}");
        if is_first {
            let (result, [.., is_primed]) = run.call_once("run_python", &json!({ "code": code }));
            assert_eq!((&result["result"], is_primed), (&json!(true), false));
        }
        assert_eq!(primed(&mut run, &code), true);
    }
    let [result, _] = never_primed(&mut run, &format!("{note}async def unused(): await other()\nearly"));
    assert_eq!(result["result"], false);
}
