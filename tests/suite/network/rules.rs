//! Which names, ports and addresses a policy lets through.

use super::*;

/// Prints `ok` for each host and port that echoes, and else the error's name.
fn probe(world: &World, options: &[&str], targets: &[(&str, u16)]) -> Value {
    let code = format!(
        "import errno, socket
for target in {targets:?}:
    try:
        with socket.create_connection(target) as server:
            server.sendall(b'ok')
            print(server.recv(2).decode())
    except socket.gaierror as error:
        print({{socket.EAI_NONAME: 'EAI_NONAME'}}[error.errno])
    except OSError as error:
        print(errno.errorcode[error.errno])"
    );
    world.sandboxctl(&["exec", "--json"]).args(options).args(["--", "python3", "-c", &code]).run().json()
}

#[test]
fn a_wildcard_covers_only_the_names_below_it() {
    let targets =
        [("x.y.a.test", 7), ("X.Y.A.test.", 7), ("a.test", 7), ("xa.test", 7), ("x.a.test.b.test", 7)];
    assert_run(
        &probe(&World::allowing(&["*.a.test:7"]), &[], &targets),
        &["ok", "ok", "EAI_NONAME", "EAI_NONAME", "EAI_NONAME"],
        &["a.test", "xa.test", "x.a.test.b.test"].map(unlisted),
    );
}

#[test]
fn a_name_is_allowed_only_on_its_ports() {
    let world = World::allowing(&["a.test", "b.test:7", "x.y.a.test:*"]);
    let result = probe(&world, &[], &[("a.test", 7), ("b.test", 7), ("b.test", 443), ("x.y.a.test", 7)]);
    assert_run(&result, &["EACCES", "ok", "EACCES", "ok"], &["a.test:7", "b.test:443"].map(unlisted));
    assert_eq!(world.seen("open").len(), 2);
}

#[test]
fn ip_literals_are_allowed_one_by_one() {
    let world = World::allowing(&[]);
    world.network(
        "allow = ['192.0.2.1:7', '[2001:db8::1]:7']\nallow_private = ['192.0.2.0/24', '2001:db8::/64']",
    );
    let hosts =
        ["192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1", "192.0.2.2", "::ffff:192.0.2.3", "2001:db8::2"];
    assert_run(
        &probe(&world, &[], &hosts.map(|host| (host, 7))),
        &["ok", "ok", "ok", "EACCES", "EACCES", "EACCES"],
        &["192.0.2.2:7", "192.0.2.3:7", "[2001:db8::2]:7"].map(unlisted),
    );
    assert_eq!(world.seen("open"), ["192.0.2.1", "192.0.2.1", "2001:db8::1"]);
}

#[test]
fn the_hosts_loopback_needs_allow_private() {
    let world = World::allowing(&["a.test:7"]);
    assert_run(&probe(&world, &[], &[("a.test", 7), ("127.0.0.1", 7)]), &["ok", "ECONNREFUSED"], &[]);
    world.network("allow = ['a.test:7']\nhosts = { 'a.test' = '127.0.0.1' }");
    let refusal = hint("a.test:7", NOT_PUBLIC, r#"network.allow_private = ["127.0.0.1"]"#);
    assert_run(&probe(&world, &[], &[("a.test", 7)]), &["EACCES"], &[refusal]);
    assert_eq!(world.seen("open"), ["127.0.0.1"]);
}

#[test]
fn the_network_policy_reaches_only_public_addresses() {
    let world = World::allowing(&[]);
    let cases = [
        ("public.test", "ok"),
        ("11.0.0.2", "ok"),
        ("192.0.2.1", "EACCES"),
        ("2001:db8::1", "EACCES"),
        ("inner.test", "ECONNRESET"),
        ("own.test", "ECONNRESET"),
        ("11.0.1.1", "ECONNRESET"),
    ];
    let result = probe(&world, &["--policy", "network"], &cases.map(|(host, _)| (host, 7)));
    let refusals = [
        ("192.0.2.1:7", "192.0.2.1"),
        ("[2001:db8::1]:7", "2001:db8::1"),
        ("inner.test:7", "ITS ADDRESS"),
        ("own.test:7", "ITS ADDRESS"),
        ("11.0.1.1:7", "11.0.1.1"),
    ];
    let refusals = refusals.map(|(target, address)| {
        let line = format!("network.allow_private = [\"{address}\"]");
        hint(target, NOT_PUBLIC, &line)
    });
    assert_run(&result, &cases.map(|(_, outcome)| outcome), &refusals);
    assert_eq!(world.seen("open"), ["11.0.0.1", "11.0.0.2"]);
}

#[test]
fn a_refused_name_is_never_looked_up() {
    let world = World::allowing(&["public.test:7", "inner.test:9"]);
    let result = probe(&world, &[], &[("canary.test", 7), ("inner.test", 7), ("public.test", 7)]);
    assert_run(&result, &["EAI_NONAME", "EACCES", "ok"], &["canary.test", "inner.test:7"].map(unlisted));
    let mut names = world.seen("lookup");
    names.dedup();
    assert_eq!(names, ["public.test"]);
}

#[test]
fn any_record_type_gets_a_well_formed_answer() {
    let code = r"import socket
server = socket.socket(type=socket.SOCK_DGRAM)
for name, kind in (b'a', 1), (b'a', 28), (b'a', 65280), (b'b', 65280):
    question = b'\1' + name + b'\4test\0' + kind.to_bytes(2, 'big') + b'\0\1'
    server.sendto(b'id\1\0\0\1\0\0\0\0\0\0' + question, ('127.0.0.1', 53))
    reply = server.recv(512)
    print('code', reply[3] & 15, 'answers', reply[7], reply[12:].startswith(question))";
    assert_run(
        &World::allowing(&["a.test"]).run("python", code),
        &["code 0 answers 1 True", "code 0 answers 0 True", "code 0 answers 0 True", "code 3 answers 0 True"],
        &[unlisted("b.test")],
    );
}

#[test]
fn an_allowed_host_that_is_down_is_told_from_a_refusal() {
    let result = World::allowing(&["a.test:*"]).bash(&[], "curl -sS a.test && curl -sS a.test:81");
    let cause = "cannot connect: Connection refused (os error 111)";
    assert_run(
        &result,
        &["hello a.test"],
        &[format!("`a.test:81` is allowed, but the connection failed: {cause}")],
    );
}

#[test]
fn a_server_on_the_runs_own_loopback_still_works() {
    let code = "import socket
from urllib.request import urlopen
for host, family in ('localhost', socket.AF_INET), ('app.localhost', socket.AF_INET), ('::1', socket.AF_INET6):
    with socket.create_server((host, 80), family=family) as server:
        print(urlopen('http://a.test').read().decode(), end='')
        with socket.create_connection((host, 80)) as client:
            client.sendall(b'own')
            with server.accept()[0] as accepted:
                print(accepted.recv(3).decode())";
    let result = World::allowing(&["a.test"]).run("python", code);
    assert_run(&result, &["hello a.test", "own"].repeat(3), &[]);
}

#[test]
fn a_port_that_the_run_holds_on_every_address_is_explained() {
    let code = "import socket
socket.create_connection(('a.test', 9))
server = socket.create_server(('', 7))
socket.create_connection(('a.test', 7))";
    let result = World::allowing(&["a.test:*"]).run("python", code);
    assert_has(&result["error"], "line 4");
    assert_has(&result["error"], "[Errno 98] Address already in use");
    let cause = "the run cannot connect there: if its own server has that port, bind it to 127.0.0.1";
    assert_eq!(hints(&result), [format!("`a.test:7` is allowed, but the connection failed: {cause}")]);
}
