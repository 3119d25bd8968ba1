//! `kill -9` at random moments, under load. `SANDBOXD_TEST_KILLS` sets how many.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use super::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Daemon,
    Launcher,
    Template,
    Installer,
    Session,
    Upstream,
}

use Victim::*;

const CONFIG: &str = "default_policy = 'patient'\npolicies = ['patient']";
const PATIENT: &str =
    "extends = 'standard'\nlimits = { timeout = '1h', max_timeout = '1h', memory = '256MiB' }";
const FILES: usize = 4;

struct World {
    daemon: crate::support::Daemon,
    baseline: Baseline,
    registry: Registry,
    family: Family,
    random: fastrand::Rng,
    /// What each file held when it was last seen.
    files: [Option<String>; FILES],
    /// How long the last install took, so that kills can be spread over the next.
    install_time: Duration,
    figures: BTreeMap<String, u64>,
}

/// The calls that are under way when a kill comes.
struct Load {
    client: Client,
    token: String,
    writes: Vec<u64>,
    shell: u64,
    handlers: Vec<u64>,
    tool: u64,
    session: u64,
    /// With its arguments.
    import: Option<(u64, Value)>,
}

fn content(token: &str) -> String {
    token.repeat(10_000)
}

fn tool_call(token: &str) -> Value {
    json!({ "command": format!("mcp-call mock__echo '{}'", json!({ "token": token })) })
}

/// Leaves a job in the one session.
fn session_call(token: &str) -> Value {
    json!({ "command": format!("(exec -a session-job sleep 3000) & sleep 0.05; printf {token}"), "session": "s" })
}

impl World {
    fn new() -> Self {
        let (registry, family) = (Registry::with(""), Family::new());
        registry.configure(CONFIG);
        registry.home.policy("patient", PATIENT);
        crate::upstream::add_mock(&registry.home, "");
        let daemon = family.daemon(&registry.home);
        Self {
            baseline: Baseline::of(&daemon),
            daemon,
            registry,
            family,
            random: seeded(0),
            files: Default::default(),
            install_time: Duration::from_millis(300),
            figures: BTreeMap::new(),
        }
    }

    fn count(&mut self, what: impl Into<String>) {
        *self.figures.entry(what.into()).or_default() += 1;
    }

    fn load(&mut self, token: String, installs: bool) -> Load {
        let mut client = self.daemon.client();
        let import = installs.then(|| {
            let arguments = json!({ "code": publish(&self.registry, &token), "workspace": token });
            (client.begin("run_python", arguments.clone()), arguments)
        });
        // Only a kill or the hang-up ends it.
        client.begin("shell", json!({ "command": "setsid sleep 3000 & sleep 3000" }));
        let handler = |n| json!({ "code": format!("__import__('time').sleep({n} / 25)\n'{token}'") });
        let write = |n| json!({ "path": format!("file-{n}"), "content": content(&token) });
        Load {
            session: client.begin("shell", session_call(&token)),
            tool: client.begin("shell", tool_call(&token)),
            handlers: (0..4).map(|n| client.begin("run_python", handler(n))).collect(),
            shell: client.begin("shell", json!({ "command": format!("printf {token} >{token}") })),
            writes: (0..FILES).map(|n| client.begin("write_file", write(n))).collect(),
            import,
            client,
            token,
        }
    }

    /// The processes of which any one can stand for `victim`.
    fn find(&self, victim: Victim) -> Vec<i32> {
        let daemon = self.daemon.process.pid();
        let status = |pid: i32| Process::new(pid).and_then(|process| process.status()).ok();
        let with_descendants =
            |pids: Vec<i32>| pids.into_iter().flat_map(|pid| [vec![pid], descendants_of(pid)].concat());
        match victim {
            Daemon => vec![daemon],
            Launcher => self
                .family
                .named("sandboxd-init")
                .into_iter()
                .filter(|pid| status(*pid).is_some_and(|it| it.ppid == daemon))
                .collect(),
            // The interpreter that holds a capability, and its launcher.
            Template => (self.family.pids().into_iter().filter_map(status))
                .filter(|it| it.capamb > Some(0))
                .filter(|it| status(it.ppid).is_some_and(|parent| parent.name == "sandboxd-init"))
                .flat_map(|it| [it.pid, it.ppid])
                .collect(),
            Installer => with_descendants(self.family.named("uv pip install")).collect(),
            // Its init, its spawner or one of its jobs.
            Session => {
                let inits =
                    self.family.named("session-job").into_iter().filter_map(status).map(|job| job.ppid);
                with_descendants(inits.collect()).collect()
            }
            // Not what the server starts: it may be a shim, whose helpers come and go.
            Upstream => {
                let hosts = self.family.named("sandboxd-host").into_iter();
                hosts.flat_map(|host| [vec![host], children_of(host)].concat()).collect()
            }
        }
    }

    /// Kills at a random moment of the load. False if there was no such process just then.
    fn strike(&mut self, victim: Victim, span: Duration) -> bool {
        // Cubed, since most happens early.
        let share = self.random.f64().powi(if victim == Installer { 1 } else { 3 });
        std::thread::sleep(span.mul_f64(share));
        let found = self.find(victim);
        let Some(&pid) = self.random.choice(&found) else { return false };
        let takes_descendants = matches!(victim, Launcher | Upstream);
        let doomed = [vec![pid], if takes_descendants { descendants_of(pid) } else { Vec::new() }].concat();
        let has_struck = kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok();
        if victim == Daemon {
            self.family.await_end();
            self.daemon.process.wait();
        }
        eventually(&format!("what depends on {victim:?} {pid} is gone"), || {
            !has_struck || !doomed.iter().copied().any(is_alive)
        });
        has_struck
    }

    /// The result of a call, if it succeeded. Only a dead daemon may leave one unanswered.
    #[track_caller]
    fn answer(&mut self, client: &mut Client, id: u64, victim: Victim, may_fail: bool) -> Option<Value> {
        let is_answered = victim != Daemon || client.unclaimed.iter().any(|reply| reply["id"] == id);
        let result = is_answered.then(|| client.finish(id));
        self.count(format!(
            "calls {}",
            result.as_ref().map_or("unanswered", |it| it["outcome"].as_str().unwrap())
        ));
        result.filter(|result| {
            assert!(
                result["success"] == true || may_fail && result["error"].is_string(),
                "{victim:?}: {result:#}"
            );
            result["success"] == true
        })
    }

    fn check(
        &mut self,
        Load { mut client, token, writes, shell, handlers, tool, session, import }: Load,
        victim: Victim,
    ) {
        if victim == Daemon {
            client.receive_all();
        }
        let workspace = self.registry.home.workspace("default");
        for (n, id) in writes.into_iter().enumerate() {
            let is_acknowledged = self.answer(&mut client, id, victim, false).is_some();
            let now = fs::read_to_string(workspace.join(format!("file-{n}"))).ok();
            let is_new = now == Some(content(&token));
            assert!(
                is_new || !is_acknowledged && now == self.files[n],
                "{victim:?}: file-{n} is lost or torn"
            );
            self.files[n] = now;
        }
        if self.answer(&mut client, shell, victim, victim == Launcher).is_some() {
            assert_eq!(fs::read_to_string(workspace.join(&token)).unwrap(), token);
        }
        for id in handlers {
            let result = self.answer(&mut client, id, victim, matches!(victim, Launcher | Template));
            assert!(result.is_none_or(|result| result["result"] == token));
        }
        let result = self.answer(&mut client, session, victim, matches!(victim, Launcher | Session));
        assert!(result.is_none_or(|result| result["stdout"] == token));
        let result = self.answer(&mut client, tool, victim, matches!(victim, Launcher | Upstream));
        result.inspect(|result| assert_has(&result["stdout"], &token));
        if let Some((id, _)) =
            import.filter(|(id, _)| victim != Daemon || client.unclaimed.iter().any(|it| it["id"] == *id))
        {
            let result = client.finish(id);
            self.count(if result["success"] == true { "installs done" } else { "installs cut short" });
            assert_whole_or_absent(result, &token);
        }
    }

    fn next_calls_work(&mut self, token: &str, import: Option<Value>) {
        let mut client = self.daemon.client();
        assert_eq!(client.python(&format!("'{token}'")), token);
        assert_has(&succeeded(client.call("shell", tool_call(token)))["stdout"], token);
        assert_eq!(succeeded(client.call("shell", session_call(token)))["stdout"], token);
        if let Some(arguments) = import {
            let start = Instant::now();
            let result = client.call("run_python", arguments);
            if result["installed"].is_array() {
                self.install_time = start.elapsed();
            }
            assert_whole(result);
        }
    }

    fn round(&mut self, victim: Victim, token: String) -> bool {
        let installs = victim == Installer || matches!(victim, Daemon | Launcher) && self.random.u8(..3) == 0;
        if victim == Template && self.find(Template).is_empty() {
            // One that was killed before its first child is tried again only after a reload, or ten minutes.
            self.daemon.process.signal(Signal::SIGHUP);
            let mut client = self.daemon.client();
            eventually("a template runs", || client.python("1") == 1 && !self.find(Template).is_empty());
        }
        // An installer must not be done before it is found.
        self.registry.run(if victim == Installer { "flowing.clear()" } else { "pass" });
        let load = self.load(token.clone(), installs);
        let import = load.import.as_ref().map(|(_, arguments)| arguments.clone());
        if victim == Installer {
            eventually("an installer runs", || !self.find(Installer).is_empty());
            self.registry.run("flowing.set()");
        }
        let has_struck =
            self.strike(victim, if installs { self.install_time } else { Duration::from_millis(150) });
        if !has_struck && installs {
            self.install_time /= 2;
        }
        self.check(load, victim);
        if victim == Daemon {
            self.daemon = self.family.daemon(&self.registry.home);
            self.baseline = Baseline::of(&self.daemon);
        }
        self.next_calls_work(&token, import);
        self.count(format!("{} of {victim:?}", if has_struck { "kills" } else { "misses" }));
        has_struck
    }
}

#[test]
fn nothing_survives_or_is_lost_and_the_next_call_works() {
    let (mut world, start, mut rounds) = (World::new(), Instant::now(), 0);
    let kills = setting("SANDBOXD_TEST_KILLS", 12) as usize;
    for victim in [Daemon, Launcher, Template, Installer, Session, Upstream].into_iter().cycle().take(kills) {
        eventually("a kill lands", || {
            rounds += 1;
            world.round(victim, format!("round{rounds}"))
        });

        if victim == Upstream {
            succeeded(world.daemon.client().call("close_session", json!({ "session": "s" })));
            world.baseline.assert_nothing_left(&world.registry.home, &world.family, &world.daemon);
        }
    }
    println!("{kills} kills in {rounds} rounds and {:.1} s", start.elapsed().as_secs_f64());
    world.figures.iter().for_each(|(what, count)| println!("{count:8} {what}"));
    println!("left: no process, descriptor, mount, cgroup or temporary file (limits by {})", limit_mode());
}
