//! A home whose mirrors are `registry.py`.

use std::cell::RefCell;

use crate::support::*;

pub struct Registry {
    server: RefCell<Running>,
    pub port: u16,
    pub home: Home,
}

impl Registry {
    /// `packages` is Python that calls the functions of `registry.py`.
    pub fn with(packages: &str) -> Self {
        Self::within(Home::new(), packages)
    }

    pub fn within(home: Home, packages: &str) -> Self {
        home.folder("registry/go");
        let mut command = home.command("/usr/bin/python3");
        command.args(["-Iu", "-c", include_str!("registry.py")]).current_dir(home.path("registry"));
        let server = command.start();
        server.await_stdout("ready");
        let port = server.stdout().lines().next().unwrap().parse().unwrap();
        let registry = Self { server: server.into(), port, home };
        registry.configure("");
        registry.run(packages);
        registry
    }

    /// Writes the config: `text`, and this registry for each mirror that it does not set.
    /// Its packages are not widely used ones, so an import may install any name.
    pub fn configure(&self, text: &str) {
        let (url, folder) = (format!("http://127.0.0.1:{}", self.port), self.home.path("registry/go"));
        // Merging would add to the list.
        let guess = if text.contains("guess") { "" } else { "guess = ['*']" };
        let mirrors = format!(
            "[packages]
            pip_index = '{url}/simple'
            npm_registry = '{url}/npm/'
            jsr_registry = '{url}/jsr/'
            go_proxy = 'file://{folder}'
            {guess}
            go_sumdb = 'off'
            go_hosts = ['example.test']"
        );
        self.home.config(&merge(&mirrors, text));
    }

    #[track_caller]
    pub fn run(&self, code: &str) {
        let (mut server, receipt) = (self.server.borrow_mut(), unique());
        server.write(&format!("{}\n", json!([receipt, code])));
        server.await_stdout(&receipt);
    }

    /// The requests so far that contain `part`.
    pub fn requests(&self, part: &str) -> usize {
        self.run("pass");
        self.server
            .borrow()
            .stdout()
            .lines()
            .filter(|line| line.contains(" /") && line.contains(part))
            .count()
    }

    pub fn stop(&self) {
        self.server.borrow_mut().wait();
    }

    /// The folders in the cache whose names start with `prefix`.
    pub fn cached(&self, prefix: &str) -> Vec<String> {
        let folder = self.home.folder(".local/state/sandboxd/cache/packages");
        let names = self.home.list(&folder).into_iter().filter(|name| name.starts_with(prefix));
        names.map(|name| format!("{folder}/{name}")).collect()
    }

    /// The result of `sandboxctl run`, which has an engine to itself unless a daemon is up.
    #[track_caller]
    pub fn once(&self, options: &[&str], language: &str, code: &str) -> Value {
        self.home.ctl(&[&["run", "--json"], options, &[language, "-c", code]].concat()).json()
    }
}
