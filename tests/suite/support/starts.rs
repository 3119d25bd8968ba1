//! A daemon whose calls each get one kind of start, by the history's account.

use std::process::Command;

use super::{Client, Daemon, Home, Value, eventually, json, merge, succeeded, wait_for};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    Cold,
    Parked,
    /// Parked, and for Python forked from a template.
    Forked,
}

impl Start {
    pub const ALL: [Self; 3] = [Self::Cold, Self::Parked, Self::Forked];

    /// The config that gives it, to add to a home's.
    pub fn config(self) -> &'static str {
        match self {
            Self::Cold => "max_parked = 0",
            Self::Parked => "templates = false",
            Self::Forked => "templates = true",
        }
    }
}

type Report = dyn Fn(&[&str]) -> Value;

pub struct Started {
    pub start: Start,
    pub client: Client,
    pub daemon: Daemon,
    /// The session that its calls name.
    pub session: Option<&'static str>,
    /// Asks for the history and the status.
    ctl: Box<Report>,
    /// Unless the test has it.
    _home: Option<Home>,
}

impl Started {
    /// In a home of its own, under `strict` with `policy` added.
    #[track_caller]
    pub fn new(start: Start, policy: &str) -> Self {
        let home = Home::new().env("SANDBOXD_TEST_START", "its own");
        home.start_as(start, policy);
        let started = Self::on(start, &home, home.daemon());
        Self { _home: Some(home), ..started }
    }

    /// Given a daemon that was started after [`Home::start_as`].
    #[track_caller]
    pub fn on(start: Start, home: &Home, daemon: Daemon) -> Self {
        let folder = home.path("");
        let ctl = move |args: &[&str]| {
            let mut command = Command::new(super::places::program("sandboxctl"));
            super::Run::run(command.env_clear().env("HOME", &folder).args(args).arg("--json")).json()
        };
        Self { start, client: daemon.client(), daemon, session: None, ctl: Box::new(ctl), _home: None }
    }

    /// A call's result, and whether its sandbox was parked, forked and primed.
    #[track_caller]
    pub fn call_once(&mut self, tool: &str, arguments: &Value) -> (Value, [bool; 3]) {
        let mut arguments = arguments.clone();
        if let Some(session) = self.session {
            arguments["session"] = session.into();
        }
        let result = self.client.call(tool, arguments);
        let record = (self.ctl)(&["history", "-n", "1"])[0].take();
        assert_eq!(record["run_id"], result["run_id"]);
        (result, ["parked", "forked", "primed"].map(|key| record[key].as_bool().unwrap()))
    }

    /// Repeats a call that got ahead of the pool, until one has our kind of start.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.call_until(tool, &arguments, false)
    }

    /// A Python call, whose leading imports were done ahead unless the start is cold.
    #[track_caller]
    pub fn primed(&mut self, code: &str) -> Value {
        self.call_until("run_python", &json!({ "code": code }), self.start != Start::Cold)
    }

    #[track_caller]
    fn call_until(&mut self, tool: &str, arguments: &Value, must_be_primed: bool) -> Value {
        let (start, is_python) = (self.start, tool == "run_python" || arguments["language"] == "python");
        wait_for(&format!("a {start:?} start for {arguments}"), || {
            let (result, [parked, forked, primed]) = self.call_once(tool, arguments);
            // While a template is being replaced, a sandbox is parked without one.
            let must_be_forked = start == Start::Forked && is_python;
            if parked != (start != Start::Cold) || must_be_primed && !primed || must_be_forked && !forked {
                return None;
            }
            assert_eq!(forked, must_be_forked, "{start:?}: {result:#}");
            Some(result)
        })
    }

    /// The `result` of Python code, which must succeed.
    #[track_caller]
    pub fn python(&mut self, code: &str) -> Value {
        succeeded(self.call("run_python", json!({ "code": code })))["result"].take()
    }

    /// Like [`Self::python`], with the helpers of `probe.py` defined.
    #[track_caller]
    pub fn probe(&mut self, code: &str) -> Value {
        self.python(&super::with_probe(code))
    }

    /// The pid that a Python runner has in its sandbox.
    pub fn python_pid(&self) -> u32 {
        if self.start == Start::Forked || self.session.is_some() { 3 } else { 2 }
    }

    #[track_caller]
    pub fn await_parked(&self, count: u64) {
        eventually("sandboxes are parked", || (self.ctl)(&["status"])["parked"].as_u64() >= Some(count));
    }
}

impl Home {
    /// Adds to the config that kind of start, and a default policy: `strict` with `policy` added.
    pub fn start_as(&self, start: Start, policy: &str) {
        let patient = "extends = 'strict'\nlimits = { timeout = '170s', max_timeout = '170s' }";
        self.policy("test", &merge(patient, policy));
        let so_far = std::fs::read_to_string(self.path(".config/sandboxd/sandboxd.toml")).unwrap_or_default();
        self.config(&merge(&so_far, &format!("default_policy = 'test'\n{}", start.config())));
    }
}

/// Makes each function of a [`Started`] a test on a cold start, and lists them for `parked` to run on warm ones.
macro_rules! on_any_start {
    ($($name:ident),* $(,)?) => {
        pub const ON_ANY_START: &[fn(&mut Started)] = &[$($name),*];

        mod cold {
            use crate::support::{Start, Started};

            $(#[test]
            fn $name() {
                super::$name(&mut Started::new(Start::Cold, ""));
            })*
        }
    };
}

pub(crate) use on_any_start;
