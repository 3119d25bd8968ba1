//! `packaging/kubernetes`: three daemons behind nginx, and the manifests.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;

use nix::sys::signal::Signal;

use crate::support::places::installed;
use crate::support::*;

const NAME: &str = "sandboxd.example.com";
const CALLERS: usize = 12;

fn shipped(name: &str) -> String {
    places::source("packaging/kubernetes").join(name).display().to_string()
}

/// On a loopback address that no other test uses, so the port stays free while its daemon is down.
fn free_address(host: u8) -> SocketAddr {
    TcpListener::bind((Ipv4Addr::new(127, 0, 9, host), 0)).unwrap().local_addr().unwrap()
}

struct Replica {
    daemon: Option<Daemon>,
    home: Home,
    address: SocketAddr,
}

impl Replica {
    /// As its pod does.
    fn start(&mut self, tokens: &str) {
        let mut prepare = manual::shell(&self.home, &format!("bash {} {tokens}", shipped("prepare")));
        prepare.env("SANDBOXD_STATE_DIR", self.home.state()).run().ok();
        let args = ["--config", &shipped("replica.toml"), "--http", &self.address.to_string()];
        self.daemon = Some(Daemon::start(self.home.sandboxd(&args), self.home.socket()));
    }

    /// What the caller's calls have written here, if it has a workspace here.
    fn log(&self, caller: usize) -> Option<String> {
        fs::read_to_string(self.home.state().join(format!("workspaces/token-c{caller}/default/files/log")))
            .ok()
    }
}

struct Balancer {
    nginx: Running,
    home: Home,
    address: SocketAddr,
}

impl Balancer {
    /// It listens on the loopback address `host`, and the next.
    fn start(home: Home, replicas: &[Replica], host: u8) -> Self {
        let (address, mut config) = (free_address(host), fs::read_to_string(shipped("nginx.conf")).unwrap());
        let names = replicas.iter().enumerate().map(|(at, one)| (format!("sandboxd-{at}:8080"), one.address));
        let others = [
            ("8443", address),
            ("8444", free_address(host + 1)),
            ("sandboxd-pool:8080", replicas[0].address),
        ];
        // Each in turn could match in the port that an earlier one put there.
        let changes = Vec::from_iter(names.chain(others.map(|(old, new)| (old.into(), new))));
        for (at, (old, _)) in changes.iter().enumerate() {
            assert_eq!(config.matches(old).count(), 1, "{old}");
            config = config.replace(old, &format!("<{at}>"));
        }
        for (at, (_, new)) in changes.iter().enumerate() {
            config = config.replace(&format!("<{at}>"), &new.to_string());
        }
        let pair =
            rcgen::generate_simple_self_signed([NAME.into(), format!("*.{NAME}"), address.ip().to_string()])
                .unwrap();
        home.write("tls/tls.crt", pem::encode(&pem::Pem::new("CERTIFICATE", pair.cert.der().to_vec())));
        home.write(
            "tls/tls.key",
            pem::encode(&pem::Pem::new("PRIVATE KEY", pair.signing_key.serialize_der())),
        );
        let args = ["-e", "stderr", "-p", &home.folder("nginx"), "-c", &home.write("nginx.conf", config)];
        let mut nginx = home.command(installed("nginx/usr/sbin/nginx")).args(args).start();
        eventually("nginx listens", || {
            assert!(!nginx.has_ended(), "nginx did not start");
            TcpStream::connect(address).is_ok()
        });
        Self { nginx, home, address }
    }

    fn token(&self, caller: usize) -> String {
        self.home.read(&format!("tokens/c{caller}"))
    }

    fn curl(&self, token: &str, path: &str) -> Command {
        let mut curl = self.anonymous_curl(path);
        curl.args(["--oauth2-bearer", token]);
        curl
    }

    #[track_caller]
    fn post(&self, token: &str, path: &str, body: Value, status: u16) -> Value {
        body_of(self.curl(token, path).args(["--data", &body.to_string()]), status).parse().unwrap()
    }

    fn anonymous_curl(&self, path: &str) -> Command {
        let mut curl = self.home.command("curl");
        curl.args(["--silent", "--no-buffer", "--write-out", "\n%{http_code}"])
            .args(["--cacert", &self.home.path("tls/tls.crt")])
            .args(["--connect-to", &format!("::{}", self.address), &format!("https://{NAME}{path}")]);
        curl
    }

    fn begin(&self, token: &str, command: &str) -> Running {
        let body = json!({ "command": command, "timeout": 300 }).to_string();
        self.curl(token, "/api/v1/tools/shell").args(["--data", &body]).start()
    }

    /// Adds a line to the caller's log. Returns the whole log, or else the HTTP status.
    fn append(&self, token: &str, line: &str) -> Result<String, String> {
        answer(self.begin(token, &format!("echo {line} >>log; cat log")))
    }
}

/// Killing it would leave its workers running.
impl Drop for Balancer {
    fn drop(&mut self) {
        if !self.nginx.has_ended() {
            self.nginx.signal(Signal::SIGTERM);
            let _ = self.nginx.child.wait();
        }
    }
}

fn answer(mut curl: Running) -> Result<String, String> {
    match curl.wait().stdout.rsplit_once('\n').unwrap() {
        (body, "200") => {
            Ok(succeeded(serde_json::from_str(body).unwrap())["stdout"].as_str().unwrap().into())
        }
        (_, status) => Err(status.into()),
    }
}

fn issue_token(home: &Home, caller: usize) {
    home.write(&format!("tokens/c{caller}"), format!("c{caller}.{}", unique().repeat(3)));
}

/// With the tokens in the home's folder `tokens`, on five loopback addresses from `first_host` on.
fn start_cluster(home: Home, first_host: u8) -> ([Replica; 3], Balancer) {
    let replicas = [2, 3, 4].map(|offset| {
        let mut replica =
            Replica { daemon: None, home: Home::new(), address: free_address(first_host + offset) };
        replica.start(&home.path("tokens"));
        replica
    });
    let balancer = Balancer::start(home, &replicas, first_host);
    (replicas, balancer)
}

/// The replicas that have this workspace of the token `name`.
fn holders(replicas: &[Replica], name: &str, workspace: &str) -> Vec<usize> {
    let folder = format!("workspaces/token-{name}/{workspace}");
    Vec::from_iter((0..replicas.len()).filter(|at| replicas[*at].home.state().join(&folder).exists()))
}

/// The body of a reply whose status is `status`.
#[track_caller]
fn body_of(curl: &mut Command, status: u16) -> String {
    let printed = curl.run().stdout;
    let (body, actual) = printed.rsplit_once('\n').unwrap();
    assert_eq!(actual, status.to_string(), "{body}");
    body.into()
}

mod toolchains {
    mod as_user {
        use crate::cluster::*;

        #[test]
        fn a_killed_replica_fails_only_its_own_callers_and_no_call_runs_twice() {
            let home = Home::empty();
            (0..CALLERS).for_each(|caller| issue_token(&home, caller));
            let tokens = home.path("tokens");
            let (mut replicas, balancer) = start_cluster(home, 1);
            let owners = |replicas: &[Replica], caller| {
                Vec::from_iter((0..3).filter(|at| replicas[*at].log(caller).is_some()))
            };

            let places = Vec::from_iter((0..CALLERS).map(|caller| {
                assert_eq!(balancer.append(&balancer.token(caller), "first").unwrap(), "first\n");
                owners(&replicas, caller)[0]
            }));
            assert!(BTreeSet::from_iter(&places).len() > 1, "{places:?}");
            let victim = places[0];
            let survivor = places.iter().position(|place| *place != victim).unwrap();

            // Certain to be under way at the kill: a call on the victim, and a call and a stream elsewhere.
            let sleepers = [Sleeper::new(), Sleeper::new()];
            let [doomed, spared] = [(0, &sleepers[0]), (survivor, &sleepers[1])].map(|(caller, sleeper)| {
                let command = format!("echo held >>held; {}; cat held", sleeper.command());
                (balancer.begin(&balancer.token(caller), &command), sleeper.await_start())
            });
            let mut stream = balancer.curl(&balancer.token(survivor), "/sse").start();
            stream.await_stdout("event: endpoint");

            // Each makes 8 calls, and the first caller's third is the last before the kill.
            let pid = replicas[victim].daemon.as_ref().unwrap().process.pid();
            let work = |caller: usize| {
                Vec::from_iter((0..8).map(|call| {
                    if (caller, call) == (0, 3) {
                        send_signal(pid, Signal::SIGKILL);
                    }
                    balancer.append(&balancer.token(caller), &call.to_string())
                }))
            };
            let answers = thread::scope(|scope| {
                let callers = Vec::from_iter((0..CALLERS).map(|caller| scope.spawn(move || work(caller))));
                Vec::from_iter(callers.into_iter().map(|caller| caller.join().unwrap()))
            });
            assert_eq!(answer(doomed.0), Err("502".into()));
            assert_eq!(answers[0].iter().position(Result::is_err), Some(3));
            send_signal(spared.1, Signal::SIGTERM);
            assert_eq!(answer(spared.0).unwrap(), "held\n");
            assert!(!stream.has_ended());

            // It comes back, with a new secret for the first caller.
            sleepers[0].await_end();
            let old_token = balancer.token(0);
            issue_token(&balancer.home, 0);
            replicas[victim].daemon = None;
            replicas[victim].start(&tokens);
            assert_eq!(balancer.append(&old_token, "refused"), Err("401".into()));
            assert_eq!(answer(balancer.begin(&balancer.token(0), "cat held")).unwrap(), "held\n");

            for (caller, answers) in answers.iter().enumerate() {
                let log = balancer.append(&balancer.token(caller), "last").unwrap();
                assert_eq!(owners(&replicas, caller), [places[caller]]);
                let answered = answers.iter().take_while(|answer| answer.is_ok()).count();
                assert!(answered == 8 || places[caller] == victim, "{answers:?}");
                assert!(answers[answered..].iter().all(|answer| *answer == Err("502".into())), "{answers:?}");
                // Only the call that the kill cut short may have run without an answer.
                let after = |calls| {
                    format!("first\n{}last\n", String::from_iter((0..calls).map(|n| format!("{n}\n"))))
                };
                assert!(log == after(answered) || log == after((answered + 1).min(8)), "{log}: {answers:?}");
            }
        }

        #[test]
        fn one_token_spreads_its_workspaces_each_with_its_sessions_and_links() {
            let home = Home::empty();
            let token = &format!("app.spread.{}", unique().repeat(3));
            home.write("tokens/app", token);
            let (mut replicas, balancer) = start_cluster(home, 11);
            let call = |tool: &str, user: &str, arguments| {
                succeeded(balancer.post(
                    token,
                    &format!("/api/v1/tools/{tool}?workspace={user}"),
                    arguments,
                    200,
                ))
            };

            // The ports are part of nginx's hash, so who goes where differs from run to run.
            let mut users: [Option<String>; 3] = Default::default();
            for user in (0..100).map(|number| format!("user.{number}")) {
                call("write_file", &user, json!({ "path": "name", "content": user }));
                let [holder] = holders(&replicas, "app", &user)[..] else {
                    panic!("{user} is not in one place")
                };
                users[holder].get_or_insert(user);
                if users.iter().all(Option::is_some) {
                    break;
                }
            }
            let users = users.map(|user| user.expect("each replica has a workspace"));

            let mut links = Vec::new();
            for (place, user) in users.iter().enumerate() {
                call("run_python", user, json!({ "code": "name = open('name').read()", "session": "s" }));
                let params = json!({ "name": "run_python", "arguments": { "code": "name", "session": "s" } });
                let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
                // The token in each of its three forms.
                for credentials in [
                    ["--oauth2-bearer", token],
                    ["--header", &format!("X-API-Key: {token}")],
                    ["--user", &format!("app.spread:{token}")],
                ] {
                    let mut curl = balancer.anonymous_curl(&format!("/mcp?workspace={user}"));
                    curl.args(credentials).args(["--header", "Accept: application/json, text/event-stream"]);
                    let reply = body_of(curl.args(["--json", &message.to_string()]), 200);
                    assert_eq!(
                        reply.parse::<Value>().unwrap()["result"]["structuredContent"]["result"],
                        **user
                    );
                }
                let sessions =
                    body_of(&mut balancer.curl(token, &format!("/api/v1/sessions?workspace={user}")), 200);
                assert_eq!(sessions.parse::<Value>().unwrap()["sessions"][0]["workspace"], **user);

                let stream = balancer.curl(token, &format!("/sse?workspace={user}")).start();
                stream.await_stdout("\n\n");
                let endpoint = stream.stdout().split_once("data: ").unwrap().1.trim().to_owned();
                let ping = json!({ "jsonrpc": "2.0", "id": "pinged", "method": "ping" }).to_string();
                body_of(balancer.curl(token, &endpoint).args(["--data", &ping]), 202);
                stream.await_stdout("pinged");

                let workspace = format!("/api/v1/workspaces/{user}");
                assert_eq!(
                    body_of(&mut balancer.curl(token, &format!("{workspace}/files/name")), 200),
                    *user
                );
                let copy = format!("{user}--draft");
                balancer.post(token, &format!("{workspace}/copy"), json!({ "to": copy }), 200);
                assert_eq!(call("read_file", &copy, json!({ "path": "name" }))["content"], **user);
                assert_eq!(holders(&replicas, "app", &copy), [place]);

                let link =
                    balancer.post(token, &format!("{workspace}/links"), json!({ "path": "name" }), 200);
                links.push(
                    link["url"]
                        .as_str()
                        .unwrap()
                        .strip_prefix(&format!("https://{NAME}"))
                        .unwrap()
                        .to_owned(),
                );
            }

            // Each of these would reach a replica that may lack the workspace.
            let [one, other, _] = &users;
            let write = |workspace: &str| json!({ "path": "stray", "content": "", "workspace": workspace });
            for (path, body, why) in [
                ("/api/v1/tools/write_file".into(), write(one), "the URL must name one"),
                ("/mcp".into(), json!({}), "the URL must name one"),
                (
                    "/api/v1/agent".into(),
                    json!({ "request": "list", "workspace": one }),
                    "the URL must name one",
                ),
                (
                    format!("/api/v1/tools/write_file?workspace=%75{}", &one[1..]),
                    write(one),
                    "may belong on another",
                ),
                (format!("/api/v1/workspaces/{one}/copy"), json!({ "to": "new" }), "may belong on another"),
            ] {
                assert_has(&balancer.post(token, &path, body, 421)["error"], why);
            }
            let crossed =
                balancer.post(token, &format!("/api/v1/tools/write_file?workspace={one}"), write(other), 200);
            assert_failed(&crossed, "refused", "pinned");
            assert_has(&body_of(&mut balancer.curl(token, "/api/v1/workspaces"), 421), "ask each daemon");
            let mut misnamed = balancer.anonymous_curl(&format!("/api/v1/workspaces/{one}/files/name"));
            assert_has(
                &body_of(misnamed.args(["--user", &format!("me:{token}")]), 421),
                "the user's name must be",
            );
            for (place, user) in users.iter().enumerate() {
                assert_eq!(holders(&replicas, "app", user), [place]);
            }
            assert!(
                holders(&replicas, "app", "new").is_empty()
                    && holders(&replicas, "app", "default").is_empty()
            );

            // A link needs only its own replica.
            for (down, replica) in replicas.iter_mut().enumerate() {
                for (link, user) in links.iter().zip(&users).skip(down) {
                    assert_eq!(body_of(&mut balancer.anonymous_curl(link), 200), *user);
                }
                replica.daemon = None;
            }
        }

        #[test]
        fn a_plain_token_keeps_its_workspaces_together_and_streams_pass_unbuffered() {
            let home = Home::empty();
            issue_token(&home, 0);
            let (replicas, balancer) = start_cluster(home, 21);
            let token = &balancer.token(0);
            let append = |query: &str, workspace: &str| {
                let arguments = json!({ "command": "echo x >>log; wc -l <log", "workspace": workspace });
                balancer.post(token, &format!("/api/v1/tools/shell{query}"), arguments, 200)["stdout"].take()
            };
            let places = BTreeSet::from_iter((0..8).map(|number| {
                let name = format!("w{number}");
                assert_eq!([append("", &name), append(&format!("?workspace={name}"), &name)], ["1\n", "2\n"]);
                holders(&replicas, "c0", &name)
            }));
            assert_eq!(places.len(), 1);
            let holder = &replicas[places.first().unwrap()[0]];

            let command = format!("echo one; {}", crate::live_output::AWAIT_GO);
            let mut events = balancer.curl(token, "/api/v1/tools/shell");
            events.args([
                "--header",
                "Accept: text/event-stream",
                "--data",
                &json!({ "command": command }).to_string(),
            ]);
            let mut events = events.start();
            events.await_stdout("event: stdout");
            balancer.post(token, "/api/v1/tools/write_file", crate::live_output::go(), 200);
            assert_has(&events.wait().stdout, "event: result");

            // The daemon has read the first half before the second is sent.
            const HALF: u64 = 100 << 20;
            let written = || {
                let figures =
                    fs::read_to_string(format!("/proc/{}/io", holder.daemon.as_ref().unwrap().process.pid()));
                figures
                    .unwrap()
                    .lines()
                    .find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok())
                    .unwrap()
            };
            let path = "/api/v1/workspaces/default/files/big";
            let mut upload = balancer.curl(token, path);
            upload
                .args(["--upload-file", "-"])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped());
            let mut upload = Running::spawn(&mut upload);
            let mut input = upload.child.stdin.take().unwrap();
            let mut send_half =
                || std::io::copy(&mut std::io::Read::take(std::io::repeat(7), HALF), &mut input).unwrap();
            send_half();
            eventually("the first half arrives", || written() > HALF / 2);
            send_half();
            drop(input);
            assert_has(&upload.wait().stdout, "\n20");
            let mut download = balancer.curl(token, path);
            download.args(["--output", "/dev/null", "--write-out", "%{size_download}"]);
            assert_eq!(download.run().ok(), (2 * HALF).to_string());
        }

        #[test]
        fn e2b_sandboxes_are_found_by_their_ids_on_each_replica() {
            let home = Home::empty();
            (0..CALLERS).for_each(|caller| issue_token(&home, caller));
            home.write("tokens/sdk", crate::e2b::fresh_key());
            let (replicas, balancer) = start_cluster(home, 31);
            for caller in 0..CALLERS {
                let sandbox = balancer.post(&balancer.token(caller), "/v2/sandboxes", json!({}), 201);
                let [id, access] =
                    ["sandboxID", "envdAccessToken"].map(|name| sandbox[name].as_str().unwrap());
                assert_eq!(sandbox["domain"], NAME);
                let curl = |address: String| {
                    let mut curl = balancer.anonymous_curl("/files?path=a");
                    curl.args(["--header", &address, "--header", &format!("X-Access-Token: {access}")]);
                    curl
                };
                body_of(curl(format!("E2b-Sandbox-Id: {id}")).args(["--data", id]), 200);
                assert_eq!(body_of(&mut curl(format!("Host: 49983-{id}.{NAME}")), 200), id);
                assert_has(&body_of(&mut curl(format!("Host: 80-{id}.{NAME}")), 502), "port is not open");
            }
            let counts = replicas.each_ref().map(|replica| replica.home.status()["sessions"].clone());
            assert!(counts.iter().filter(|sessions| **sessions != json!([])).count() > 1, "{counts:?}");

            let mut sdk = crate::e2b::python_sdk(&balancer.home, "current");
            crate::e2b::aim(
                &mut sdk,
                &format!("https://{}", balancer.address),
                &balancer.home.read("tokens/sdk"),
            );
            sdk.env("SSL_CERT_FILE", balancer.home.path("tls/tls.crt"));
            sdk.args(["Basics", "Files.test_a_signed_url_opens_one_file_for_a_time"]).run().exits(0);
        }

        #[test]
        fn the_manifests_fit_the_schemas_and_the_pool_keeps_no_workspace() {
            let home = Home::new();
            let check = "
import sys, yaml, kubernetes_validate
for name in yaml.safe_load(open('kustomization.yaml'))['resources']:
    for document in yaml.safe_load_all(open(name)):
        for item in document.get('items', [document]):
            kubernetes_validate.validate(item, '1.36', strict=True)
            print(item['kind'])";
            let mut python = home.command(installed("python/bin/python"));
            assert_eq!(python.args(["-c", check]).current_dir(shipped("")).run().ok().lines().count(), 11);

            let args = ["--config", &shipped("pool.toml"), "--http", "127.0.0.1:0"];
            let daemon = Daemon::start(home.sandboxd(&args), home.socket());
            // The startup probe.
            home.ctl(&["exec", "--policy", "strict", "--", "true"]).ok();
            let mut client = daemon.client();
            client.shell("touch file");
            assert_eq!(client.shell("ls"), "");
            let kept = client.call("shell", json!({ "command": "true", "policy": "standard" }));
            assert_failed(&kept, "refused", "standard");
        }
    }
}
