//! The stock SDKs, at the current release and at 2.31.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::*;

const RELEASES: [&str; 2] = ["current", "2.31"];

fn daemon_with_key(home: &Home) -> (Daemon, Http) {
    let (daemon, http) = home.http_daemon();
    let key = fresh_key();
    manual::shell(home, &format!("echo {key} | sandboxctl token create sdk --stdin")).run().ok();
    (daemon, http.with_token(&key))
}

#[test]
fn the_python_sdks_work() {
    let home = Home::new();
    let (daemon, http) = daemon_with_key(&home);
    for release in RELEASES {
        let mut command = python_sdk(&home, release);
        aim(&mut command, &http.url(""), http.token.as_ref().unwrap());
        command.run().exits(0);
    }
    assert_eq!(daemon.complaints(), [""; 0]);
}

fn node_sdk(home: &Home, release: &str) -> Command {
    let mut node = home.command("node");
    node.arg(places::source("tests/suite/e2b/sdk.mjs"))
        .arg(places::installed(&format!("e2b/node-{release}")));
    node
}

/// The interpreter's SDK that goes with 2.31 ignores `E2B_SANDBOX_URL`, so that one is tested with a domain.
#[test]
fn the_javascript_sdks_work() {
    let home = Home::new();
    let (_daemon, http) = daemon_with_key(&home);
    let mut node = node_sdk(&home, "current");
    aim(&mut node, &http.url(""), http.token.as_ref().unwrap());
    assert_eq!(node.run().ok(), "passed\n");
}

/// A proxy that takes every name to `address`, in place of a wildcard in DNS. Returns its URL.
fn wildcard(address: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok);
            head.take_while(|line| !line.is_empty()).for_each(drop);
            let server = TcpStream::connect(&address).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
                thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    url
}

#[test]
fn a_domain_alone_is_enough() {
    let home = Home::new();
    let pair = rcgen::generate_simple_self_signed(["*.box.localhost".into()]).unwrap();
    let cert = home.write("tls.crt", pem::encode(&pem::Pem::new("CERTIFICATE", pair.cert.der().to_vec())));
    let key =
        home.write("tls.key", pem::encode(&pem::Pem::new("PRIVATE KEY", pair.signing_key.serialize_der())));
    home.config(&format!(
        "[http]\ntls_cert = '{cert}'\ntls_key = '{key}'\nallowed_hosts = ['box.localhost']"
    ));
    let (_daemon, http) = daemon_with_key(&home);
    let proxy = wildcard(http.address.clone());
    let variables = [
        ("E2B_DOMAIN", &*http.address.replace("127.0.0.1", "box.localhost")),
        ("E2B_API_KEY", http.token.as_ref().unwrap()),
        ("SSL_CERT_FILE", &cert),
        ("NODE_EXTRA_CA_CERTS", &cert),
        ("TEST_PROXY", &proxy),
    ];
    for release in RELEASES {
        python_sdk(&home, release).envs(variables).arg("Basics").run().exits(0);
        assert_eq!(node_sdk(&home, release).envs(variables).run().ok(), "passed\n");
    }
}

#[test]
fn a_template_can_bring_an_image() {
    let home = Home::new();
    home.ctl(&["image", "import", &places::installed("image/debian.tar"), "debian"]).ok();
    home.policy("debian", "extends = 'standard'\nimage = 'debian'");
    home.policy("own", "extends = 'debian'\n[filesystem]\nroot = 'writable'");
    home.config("policies = ['standard', 'debian', 'own']");
    let (_daemon, http) = home.http_daemon();
    let sandbox = RemoteBox::create(&http, json!({ "templateID": "debian" }));
    sandbox.write("a", "kept").ok();
    let only_there = "/etc/apt/apt.conf.d/99sandboxd";
    assert_eq!(sandbox.bash(&format!("ls {only_there}; cat ~/a")), format!("{only_there}\nkept"));
    let as_root = "POST /files?path=/etc/a&username=root";
    sandbox.request(&sandbox.access, ENVD, as_root, "").fails(501, "the user `root`");

    let [own, other] = [(); 2].map(|()| RemoteBox::create(&http, json!({ "templateID": "own" })));
    own.request(&own.access, ENVD, as_root, "own").ok();
    assert_eq!(own.bash("whoami; pwd; cat /etc/a"), "root\n/home/user\nown");
    other.read("/etc/a").fails(404, "No such file");
}
