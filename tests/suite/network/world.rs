//! A host of the test's own: a network namespace with only loopback, in which the engine and `servers.py` run.
//! Ports 80 and 443 need no privilege there, and nothing can leave the machine.

use std::os::unix::fs::chown;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};

use crate::support::*;

/// Names that lead to the servers. A policy still has to allow them.
const HOSTS: &str = "allow_private = ['127.0.0.1']
    hosts = { 'a.test' = '127.0.0.1', 'b.test' = '127.0.0.1', 'x.y.a.test' = '127.0.0.1' }";

pub struct World {
    servers: Running,
    pub home: Home,
}

impl World {
    /// Its default policy, `net`, allows these entries of [`HOSTS`].
    pub fn allowing(entries: &[&str]) -> Self {
        Self::within(Home::new(), entries)
    }

    pub fn within(home: Home, entries: &[&str]) -> Self {
        let (ca, trusted) = certificates("the host's CA");
        home.write("servers/trusted.pem", trusted);
        home.write("servers/untrusted.pem", certificates("a stranger's CA").1);
        let ca = home.write("ca.pem", ca);
        let home = home.env("SSL_CERT_FILE", ca);
        home.config("default_policy = 'net'\n[history]\nkeep_code = true\nkeep_output = true");

        let mut command = Command::new("unshare");
        // Root needs no user namespace, and could not give a payload its own uid in one.
        if !is_root() {
            command.args(["--map-current-user", "--keep-caps"]);
        }
        command.args([
            "--net",
            "--mount",
            "--ipc",
            "/usr/bin/python3",
            "-I",
            "-c",
            include_str!("servers.py"),
        ]);
        command.arg(ordinary_uid().to_string()).current_dir(home.path("servers"));
        let search = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
        let servers = command.env("PATH", search).start();
        servers.await_stdout("ready");
        let world = Self { servers, home };
        world.allow(entries, "");
        world
    }

    /// Replaces the policy with one that allows these entries of [`HOSTS`], and ends with `rest`.
    pub fn allow(&self, entries: &[&str], rest: &str) {
        self.network(&format!("allow = {entries:?}\n{HOSTS}\n{rest}"));
    }

    /// Replaces the policy with one that has this `[network]` table.
    pub fn network(&self, table: &str) {
        self.home
            .policy("net", &format!("extends = 'strict'\n[limits]\ntimeout = '120s'\n[network]\n{table}"));
    }

    /// A program of this host, outside any sandbox.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.home.command("nsenter");
        command.args(["--target", &self.servers.pid().to_string(), "--net", "--mount", "--ipc"]);
        if !is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.args(["env", "--chdir", &self.home.path("project")]).arg(program.as_ref());
        command
    }

    pub fn sandboxctl(&self, args: &[&str]) -> Command {
        let mut command = self.command(places::program("sandboxctl"));
        command.args(args);
        command
    }

    #[track_caller]
    pub fn daemon(&self) -> Daemon {
        let mut command = self.command(places::program("sandboxd"));
        command.arg("--verbose");
        Daemon::start(command, self.home.socket())
    }

    /// The result object of `sandboxctl exec OPTIONS -- bash -c SCRIPT`.
    #[track_caller]
    pub fn bash(&self, options: &[&str], script: &str) -> Value {
        self.sandboxctl(&["exec", "--json"]).args(options).args(["--", "bash", "-c", script]).run().json()
    }

    /// The result object of `sandboxctl run LANGUAGE -c CODE`.
    #[track_caller]
    pub fn run(&self, language: &str, code: &str) -> Value {
        self.sandboxctl(&["run", "--json", language, "-c", code]).run().json()
    }

    /// The records of its runs, the newest first.
    #[track_caller]
    pub fn history(&self) -> Value {
        self.home.ctl(&["history", "--json"]).json()
    }

    /// What the servers have noted under the word `kind`, in order.
    pub fn seen(&self, kind: &str) -> Vec<String> {
        let events = self.home.read("servers/events");
        events.lines().filter_map(|line| Some(line.strip_prefix(kind)?.trim().into())).collect()
    }

    /// Serves `/repo.git`, and `/private/repo.git` to those who give a password. It has one commit, `first`.
    pub fn serve_git(&self) {
        let script = "git init -q repo.git && cd repo.git &&
            git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m first";
        self.home.command("sh").args(["-c", script]).current_dir(self.home.path("servers")).run().ok();
    }

    /// Starts PostgreSQL on port 5432, with the user `tester`.
    pub fn serve_postgres(&self) -> Running {
        let (data, uid) = (self.home.folder("postgres"), ordinary_uid().to_string());
        let mut command = self.command("setpriv");
        if is_root() {
            chown(&data, Some(OTHER_UID), Some(OTHER_UID)).unwrap();
            command.args(["--reuid", &uid, "--regid", &uid, "--clear-groups"]);
        }
        let script = r#"for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
            initdb --no-sync --auth=trust --username=tester &&
            exec postgres -k "" -h 127.0.0.1 -c dynamic_shared_memory_type=mmap 2>&1"#;
        let server = command.args(["sh", "-c", script]).env("PGDATA", data).start();
        server.await_stdout("ready to accept connections");
        server
    }
}

/// PostgreSQL refuses to run as root.
fn ordinary_uid() -> u32 {
    if is_root() { OTHER_UID } else { nix::unistd::geteuid().as_raw() }
}

/// A new CA's certificate, and a server's certificate and key from it.
fn certificates(name: &str) -> (String, String) {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, name);
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let own = ["a.test", "b.test", "far.test", "public.test", "192.0.2.1"];
    let mocked = ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"];
    let names = Vec::from_iter(own.into_iter().chain(mocked).map(String::from));
    let (mut server, key) = (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
    server.use_authority_key_identifier_extension = true;
    let server = server.signed_by(&key, &ca).unwrap();
    let pem = |label, der: &[u8]| pem::encode(&pem::Pem::new(label, der));
    (
        pem("CERTIFICATE", ca.der()),
        pem("CERTIFICATE", server.der()) + &pem("PRIVATE KEY", &key.serialize_der()),
    )
}
