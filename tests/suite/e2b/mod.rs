//! E2B's API: through its SDKs, and on the wire.

mod access;
mod lifetime;
mod servers;
mod toolchains;

use std::process::Command;

use crate::support::*;

const ENVD: &str = "49983";
const INTERPRETER: &str = "49999";

/// The SDKs' older releases take a key of no other form.
pub fn fresh_key() -> String {
    format!("e2b_{}", blake3::hash(unique().as_bytes()))
}

/// Points the SDKs at `url`. No default of theirs is left that could lead to E2B's own service.
pub fn aim(command: &mut Command, url: &str, key: &str) {
    command.envs([
        ("E2B_API_URL", url),
        ("E2B_SANDBOX_URL", url),
        ("E2B_DOMAIN", "localhost"),
        ("E2B_API_KEY", key),
    ]);
}

fn python_with_sdk(home: &Home, release: &str) -> Command {
    let mut command = home.command(places::installed("python/bin/python"));
    command.arg("-S").env("PYTHONPATH", places::installed(&format!("e2b/python-{release}")));
    command
}

/// `sdk.py`, under the SDKs that are installed as `release`.
pub fn python_sdk(home: &Home, release: &str) -> Command {
    let mut command = python_with_sdk(home, release);
    command.arg(places::source("tests/suite/e2b/sdk.py"));
    command
}

/// A sandbox, as the reply to its creation describes it.
struct RemoteBox {
    /// With no token.
    http: Http,
    id: String,
    access: String,
    traffic: String,
    domain: String,
}

impl RemoteBox {
    #[track_caller]
    fn create(http: &Http, request: Value) -> Self {
        let reply = http.post("/v2/sandboxes", request);
        assert_eq!(reply.status, 201, "{}", reply.body);
        Self::of(http, &reply)
    }

    fn of(http: &Http, reply: &Response) -> Self {
        let details: Value = serde_json::from_str(&reply.body).unwrap();
        let [id, access, traffic, domain] = ["sandboxID", "envdAccessToken", "trafficAccessToken", "domain"]
            .map(|name| details[name].as_str().unwrap().to_owned());
        Self { http: Http { token: None, ..http.clone() }, id, access, traffic, domain }
    }

    fn host(&self, port: &str) -> String {
        format!("{port}-{}.{}", self.id, self.domain)
    }

    /// Addressed by headers, with `token` as its access token.
    #[track_caller]
    fn request(&self, token: &str, port: &str, line: &str, body: &str) -> Response {
        let (method, path) = line.split_once(' ').unwrap();
        let headers = [("E2b-Sandbox-Id", &*self.id), ("E2b-Sandbox-Port", port), ("X-Access-Token", token)];
        self.http.request(method, path, &headers, body)
    }

    #[track_caller]
    fn write(&self, path: &str, content: &str) -> Response {
        self.request(&self.access, ENVD, &format!("POST /files?path={path}"), content)
    }

    #[track_caller]
    fn read(&self, path: &str) -> Response {
        self.request(&self.access, ENVD, &format!("GET /files?path={path}"), "")
    }

    /// All that the command prints.
    #[track_caller]
    fn bash(&self, command: &str) -> String {
        let body = json!({ "code": format!("{{ {command}\n}} 2>&1"), "language": "bash" }).to_string();
        let reply = self.request(&self.access, INTERPRETER, "POST /execute", &body);
        let lines = reply.ok().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter_map(|line| Some(line["text"].as_str()?.to_owned())).collect()
    }
}
