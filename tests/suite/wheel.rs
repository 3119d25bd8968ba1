//! The wheel. Each test installs it, and runs a file of `tests/python` as an ordinary user with no Rust.

mod checkout {
    use std::os::unix::fs::chown;
    use std::os::unix::process::CommandExt;
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::sync::OnceLock;

    use crate::support::*;

    const USER: u32 = 61001;

    /// Without the helpers' deadline, since a build or a whole suite on a busy machine may take longer.
    #[track_caller]
    fn stdout_of(command: &mut Command) -> String {
        let done = command.output().unwrap();
        let [stdout, stderr] = [&done.stdout, &done.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(done.status.success(), "{stdout}\n{stderr}");
        stdout.into()
    }

    /// Runs a script in the checkout, with `$1` and a Cargo target folder in which everything is already built.
    fn with_built_target(script: &str, argument: &Path) {
        // A folder of its own, since maturin moves the programs that other tests are using.
        let prepare = r#"
            export CARGO_TARGET_DIR=$(mktemp -d -p "$2")
            trap 'rm -rf "$CARGO_TARGET_DIR"' EXIT
            mkdir "$CARGO_TARGET_DIR/debug"
            cp -al "$2"/../debug/{build,deps} "$CARGO_TARGET_DIR/debug"
            cp -a "$2"/../debug/.fingerprint "$CARGO_TARGET_DIR/debug""#;
        let mut bash = Command::new("bash");
        bash.args(["-euc", &format!("{prepare}\n{script}"), "-"])
            .arg(argument)
            .arg(env!("CARGO_TARGET_TMPDIR"));
        stdout_of(bash.current_dir(places::source("")));
    }

    fn wheel() -> &'static Path {
        static BUILT: OnceLock<PathBuf> = OnceLock::new();
        BUILT.get_or_init(|| {
            let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dist");
            with_built_target(r#"PROFILE=dev DIST=$1 packaging/build wheel"#, &folder);
            std::fs::read_dir(folder).unwrap().next().unwrap().unwrap().path()
        })
    }

    /// A home with a clean venv of one of the installed Pythons, and the files that the tests read.
    struct Venv(Home);

    impl Venv {
        fn new(python: &str) -> Self {
            let home = Home::empty();
            let mut venv = Command::new(places::installed(&format!("{python}/bin/python3")));
            stdout_of(venv.args(["-m", "venv", "--without-pip", &home.path("venv")]));
            let mut copy = Command::new("cp");
            copy.args([
                "-R",
                "--parents",
                "README.md",
                "docs/guides/python.md",
                "examples/frameworks",
                "tests/python",
            ]);
            stdout_of(copy.arg(home.folder("source")).current_dir(places::source("")));
            Self(home)
        }

        fn python(&self) -> String {
            self.0.path("venv/bin/python")
        }

        fn with_wheel(self) -> Self {
            let install = ["pip", "install", "--no-index", "--no-cache", "--python", &self.python()];
            stdout_of(Command::new(places::installed("bin/uv")).args(install).arg(wheel()));
            self
        }

        /// Runs the venv's Python, in `tests/python`.
        #[track_caller]
        fn run(&self, args: &[&str]) -> String {
            let mut command = Command::new(self.python());
            let home = self.0.folder("user");
            command.args(args).env_clear().env("HOME", &home).env("TMPDIR", &home).current_dir(&home);
            command.env("PATH", format!("{}:/usr/bin:/bin", places::installed("bin")));
            command.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
            if is_root() {
                stdout_of(Command::new("chmod").args(["-R", "a+rX", &self.0.path("")]));
                chown(&home, Some(USER), Some(USER)).unwrap();
                command.uid(USER).gid(USER);
            }
            stdout_of(&mut command)
        }

        fn test_file(&self, name: &str) -> String {
            self.0.path(&format!("source/tests/python/{name}"))
        }
    }

    /// `summary` is pytest's, so that no test of a framework's can be skipped unseen.
    #[track_caller]
    fn assert_pytest(file: &str, options: &[&str], summary: &str) {
        let venv = Venv::new("frameworks").with_wheel();
        let packages = "lib/python3.12/site-packages";
        let frameworks = places::installed(&format!("frameworks/{packages}"));
        venv.0.write(&format!("venv/{packages}/frameworks.pth"), frameworks);
        let report =
            venv.run(&[&["-m", "pytest", "-q", "-W", "ignore", &venv.test_file(file)], options].concat());
        assert!(report.lines().last().unwrap().starts_with(&format!("{summary} in ")), "{report}");
    }

    const ASYNCIO: &[&str] = &["-p", "pytest_asyncio.plugin", "--asyncio-mode=auto"];

    #[test]
    fn the_package_works_on_the_oldest_python() {
        let venv = Venv::new("python3.9").with_wheel();
        venv.run(&[&venv.test_file("test_package.py")]);
        venv.run(&[&venv.test_file("test_docs.py")]);
    }

    #[test]
    fn deepagents_passes_its_suite_and_recipe() {
        assert_pytest("test_deepagents.py", ASYNCIO, "82 passed, 7 xfailed");
    }

    #[test]
    fn inspect_passes_its_suite_and_recipe() {
        assert_pytest("test_inspect.py", ASYNCIO, "49 passed, 3 xfailed");
    }

    #[test]
    fn pydantic_ai_passes_its_suite_and_recipe() {
        assert_pytest("test_pydantic_ai.py", &["-p", "anyio"], "50 passed");
    }

    #[test]
    fn the_other_recipes_work() {
        assert_pytest("test_other_recipes.py", &[], "2 passed");
    }

    /// pip downloads maturin.
    mod online {
        use super::*;

        #[test]
        fn pip_installs_it_from_a_git_url_on_the_newest_python() {
            let venv = Venv::new("python3.14");
            // A clone's files are newer than any build, so Cargo's records are dated ahead to save a second compile.
            // tests/suite/install.rs shows that a clone compiles.
            let script = r#"
                cargo build --locked --bins
                touch -d tomorrow "$CARGO_TARGET_DIR"/debug/.fingerprint/sandboxd-*/dep-*
                mkdir "$1/repository"
                git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$1/repository"
                cd "$1/repository"
                git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm source
                "$1/venv/bin/python" -m ensurepip
                TMPDIR=$CARGO_TARGET_DIR MATURIN_PEP517_ARGS='--profile dev --compression-method stored' \
                    "$1/venv/bin/python" -m pip install --no-cache-dir "git+file://$PWD"
                rm -rf "$PWD""#;
            with_built_target(script, venv.0.path("").as_ref());
            venv.run(&[&venv.test_file("test_docs.py")]);
        }
    }
}
