//! A temporary home, and our programs started in it with a clean environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use tempfile::TempDir;

use super::{Client, Daemon, Ran, Run, Value, cgroup, is_root, places, succeeded};

/// `$HOME`, with the config, state and socket in their default places beneath it. Programs start in `project/`.
pub struct Home {
    folder: TempDir,
    variables: BTreeMap<OsString, OsString>,
}

impl Home {
    /// A home that knows where the runtimes on `PATH` are, which saves probing them.
    pub fn new() -> Self {
        static PROBED: Once = Once::new();
        let home = Self::empty();
        PROBED.call_once(|| home.on_shared_state(&["status"]));
        home.borrow_cache("runtimes-");
        home.borrow_cache("etc-");
        home
    }

    /// A home with Go's standard library built.
    pub fn with_go() -> Self {
        static BUILT: Once = Once::new();
        let home = Self::new();
        BUILT.call_once(|| home.on_shared_state(&["run", "go", "-c", "package main\nfunc main() {}"]));
        home.borrow_cache("go-");
        home
    }

    /// A home in which nothing has ever run.
    pub fn empty() -> Self {
        let open = Permissions::from_mode(0o755);
        let folder = tempfile::Builder::new().prefix("sandboxd-").permissions(open).tempdir().unwrap();
        let search = std::env::var_os("PATH").expect("PATH is set");
        let mut variables = BTreeMap::from([("HOME".into(), folder.path().into()), ("PATH".into(), search)]);
        variables.extend(std::env::vars_os().filter(|(name, _)| name == "SANDBOXD_TEST_START"));
        let home = Self { folder, variables };
        home.folder("project");
        home
    }

    /// Sets a variable for every program started from now on.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    /// Passes on what tells package managers of this machine's mirrors, proxies and certificates.
    pub fn online(mut self) -> Self {
        let marks = ["PIP_", "UV_", "NPM_", "CARGO", "RUSTUP", "PROXY", "CERT", "CA_BUNDLE", "GOSUMDB"];
        let is_wanted =
            |name: &OsStr| marks.iter().any(|mark| name.to_string_lossy().to_uppercase().contains(mark));
        self.variables.extend(std::env::vars_os().filter(|(name, _)| is_wanted(name)));
        self
    }

    fn on_shared_state(&self, args: &[&str]) {
        let state = places::shared_state();
        let turn = File::create(state.with_extension("lock")).unwrap();
        turn.lock().unwrap();
        self.sandboxctl(&["--state-dir", state.to_str().unwrap()]).args(args).run().ok();
    }

    /// Hard links are safe, since an engine only ever replaces these files.
    fn borrow_cache(&self, prefix: &str) {
        let cache = self.state().join("cache");
        fs::create_dir_all(&cache).unwrap();
        fs::set_permissions(self.state(), Permissions::from_mode(0o700)).unwrap();
        for entry in fs::read_dir(places::shared_state().join("cache")).unwrap().flatten() {
            let name = entry.file_name().into_string().unwrap();
            if name.starts_with(prefix) && !name.ends_with(".lock") {
                Command::new("cp").arg("-al").arg(entry.path()).arg(&cache).run().ok();
            }
        }
    }

    /// The absolute path of something in the home, as text, since it mostly goes into arguments and code.
    pub fn path(&self, relative: &str) -> String {
        self.folder.path().join(relative).display().to_string().trim_end_matches('/').into()
    }

    pub fn state(&self) -> PathBuf {
        self.path(".local/state/sandboxd").into()
    }

    /// Where a daemon listens by default, and where `sandboxctl` looks for one.
    pub fn socket(&self) -> PathBuf {
        self.state().join("mcp.sock")
    }

    /// The host's side of one of our own workspaces.
    pub fn workspace(&self, name: &str) -> PathBuf {
        self.state().join(format!("workspaces/uid-{}/{name}/files", nix::unistd::geteuid()))
    }

    /// Makes a folder and returns its path.
    pub fn folder(&self, relative: &str) -> String {
        let path = self.path(relative);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Writes a file, and its folders, and returns its path.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(relative);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Like [`Self::write`], for an executable.
    pub fn script(&self, relative: &str, content: &str) -> String {
        let path = self.write(relative, content);
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    /// The names in a folder, sorted.
    pub fn list(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Writes the user's `sandboxd.toml`.
    pub fn config(&self, text: &str) -> String {
        self.write(".config/sandboxd/sandboxd.toml", text)
    }

    /// Writes a policy that can be named, and returns its path. A daemon offers it only if the config lists it.
    pub fn policy(&self, name: &str, text: &str) -> String {
        self.write(&format!(".config/sandboxd/policies/{name}.toml"), text)
    }

    /// Any program, with this home's environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        self.settle(cgroup::command(program.as_ref()))
    }

    fn settle(&self, mut command: Command) -> Command {
        command.env_clear().envs(&self.variables).current_dir(self.path("project"));
        command
    }

    /// Runs `script`, which may mount, in a mount namespace of its own. Further arguments are its `"$@"`, which runs
    /// with our usual rights.
    pub fn after_mounting(&self, script: &str) -> Command {
        let mut command = self.command("unshare");
        if !super::is_root() {
            command.args(["--map-current-user", "--keep-caps"]);
        }
        command.args(["--mount", "sh", "-c", script, "sh"]);
        if !super::is_root() {
            command.args(["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]);
        }
        command
    }

    pub fn sandboxctl(&self, args: &[&str]) -> Command {
        let mut command = self.command(places::program("sandboxctl"));
        command.args(args);
        command
    }

    pub fn sandboxd(&self, args: &[&str]) -> Command {
        let mut command = self.command(places::program("sandboxd"));
        command.args(args);
        command
    }

    /// `sandboxctl` as another user, in a home of its own. Needs root, and a build that the user can reach.
    pub fn sandboxctl_as(&self, uid: u32, args: &[&str]) -> Command {
        assert!(is_root(), "this test needs root");
        let theirs = self.folder(&format!("user-{uid}"));
        chown(&theirs, Some(uid), Some(uid)).unwrap();
        let mut command = self.settle(Command::new(places::program("sandboxctl")));
        command.args(args).env("HOME", theirs).uid(uid).gid(uid);
        command
    }

    /// Runs `sandboxctl`: through this home's daemon if one is listening, and else by itself.
    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> Ran {
        self.sandboxctl(args).run()
    }

    /// `sandboxctl exec OPTIONS -- bash -c SCRIPT`
    #[track_caller]
    pub fn bash(&self, options: &[&str], script: &str) -> Ran {
        self.ctl(&[&["exec"], options, &["--", "bash", "-c", script]].concat())
    }

    /// `sandboxctl exec OPTIONS -- python3 -c CODE`
    #[track_caller]
    pub fn python(&self, options: &[&str], code: &str) -> Ran {
        self.ctl(&[&["exec"], options, &["--", "python3", "-c", code]].concat())
    }

    /// The result of `sandboxctl run OPTIONS python`, with the helpers of `probe.py` defined. It must succeed.
    #[track_caller]
    pub fn probe(&self, options: &[&str], code: &str) -> Value {
        let code = super::with_probe(code);
        succeeded(self.ctl(&[&["run", "--json"], options, &["python", "-c", &code]].concat()).json())["result"].take()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.ctl(&["status", "--json"]).json()
    }

    /// Starts a daemon on the default socket, and waits until it answers.
    #[track_caller]
    pub fn daemon(&self) -> Daemon {
        Daemon::start(self.sandboxd(&[]), self.socket())
    }

    /// A client of `sandboxctl mcp OPTIONS`, past the handshake.
    #[track_caller]
    pub fn mcp(&self, options: &[&str]) -> Client {
        Client::over_stdio(self.sandboxctl(&["mcp"]).args(options)).initialized()
    }
}
