use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::*;
use crate::egress::relay::{MAX_CONNECTIONS, MAX_LISTENERS};
use crate::egress::report::Traffic;

fn raise_descriptor_limit() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
}

#[tokio::test]
async fn a_server_speaks_first_and_answers_after_a_half_close() {
    let world = World::new(Port::Other, POLICY).await;
    let (mut program, mut server) = world.pair(world.open("a.test").await).await;
    let traffic = |sent, received| [Traffic { host: "a.test".into(), port: world.port, sent, received }];
    send(&mut server, "hello\n").await;
    assert_eq!(read_until(&mut program, "\n").await, "hello\n");
    assert_eq!(world.relay.take_report().hosts, traffic(0, 6));

    send(&mut program, "question").await;
    program.shutdown().await.unwrap();
    assert_eq!(read_rest(&mut server).await.as_deref(), Ok("question"));
    send(&mut server, "bye").await;
    drop(server);
    assert_eq!(read_rest(&mut program).await.as_deref(), Ok("bye"));
    assert_eq!(world.relay.take_report().hosts, traffic(8, 3));
    assert_eq!(world.relay.take_report(), Default::default());
}

#[tokio::test]
async fn bulk_data_arrives_whole() {
    let world = World::new(Port::Other, POLICY).await;
    let (mut program, mut server) = world.pair(world.open("a.test").await).await;
    let mut sent = vec![0; 8 << 20];
    let mut received = vec![0; 8 << 20];
    fastrand::Rng::with_seed(6).fill(&mut sent);
    tokio::try_join!(program.write_all(&sent), soon(server.read_exact(&mut received))).unwrap();
    assert!(sent == received);
}

#[tokio::test]
async fn a_servers_reset_is_passed_on() {
    let world = World::new(Port::Other, POLICY).await;
    let (mut program, mut server) = world.pair(world.open("a.test").await).await;
    send(&mut program, "\n").await;
    read_until(&mut server, "\n").await;
    server.set_zero_linger().unwrap();
    drop(server);
    assert_eq!(read_rest(&mut program).await, Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn permits_names_the_line_that_is_missing() {
    let policy =
        "allow = ['db.test:1', '11.0.0.1:22', '10.0.0.1:22', '*:25']\nhosts = { 'db.test' = '10.9.9.9' }";
    let world = World::new(Port::Other, policy).await;
    let db = world.stand_in("db.test").await.ip();
    let other = world.stand_in("b.test").await.ip();
    // `permits` dials nothing.
    for allowed in ["11.0.0.1:22", "[::ffff:11.0.0.1]:22", "[2003::1]:25", &format!("[::ffff:{other}]:25")] {
        assert!(world.relay.permits(allowed.parse().unwrap()), "{allowed}");
    }
    let not_public = |lines| format!("its address is not public: {lines}");
    for (address, target, hint) in [
        (
            &*format!("{other}:22"),
            "b.test:22",
            r#"the policy does not allow it: network.allow = ["b.test:22"]"#.into(),
        ),
        ("10.0.0.1:22", "10.0.0.1:22", not_public(r#"network.allow_private = ["10.0.0.1"]"#)),
        (
            "[fd00::1]:9",
            "[fd00::1]:9",
            not_public(r#"network.allow = ["[fd00::1]:9"] and network.allow_private = ["fd00::1"]"#),
        ),
        (&format!("{db}:1"), "db.test:1", not_public(r#"network.allow_private = ["ITS ADDRESS"]"#)),
        ("224.0.0.1:25", "224.0.0.1:25", "its address is not that of a single host".into()),
        ("127.64.9.9:25", "127.64.9.9:25", "this address stands for no name: connect by name".into()),
    ] {
        assert!(!world.relay.permits(address.parse().unwrap()), "{address}");
        assert_eq!(world.problems(), [format!("refused {target}: {hint}")]);
    }
    assert!(!world.relay.permits((db, 2).into()));
    let grant = world.relay.take_report().refused.remove(0).grant.unwrap();
    assert_eq!(
        grant.to_string(),
        r#"network.allow = ["db.test:2"] and network.allow_private = ["10.9.9.9"]"#
    );
}

#[tokio::test]
async fn an_accepted_connection_is_judged_again() {
    let world =
        World::new(Port::Other, &POLICY.replace("'a.test:PORT'", "'a.test:1', 'one.test:PORT'")).await;
    assert_reset(world.open("a.test").await).await;
    let hint = r#"the policy does not allow it: network.allow = ["a.test:PORT"]"#;
    assert_eq!(world.problems(), [format!("refused a.test:PORT: {hint}")]);
    world.assert_not_dialled().await;
    world.pair(world.open("one.test").await).await;
}

#[tokio::test]
async fn only_addresses_that_pass_are_dialled() {
    let world = World::new(Port::Other, "allow = ['*:PORT']\nallow_private = ['127.0.0.1']").await;
    let forbidden = TcpListener::bind(("127.0.0.2", world.port)).await.unwrap();
    assert_reset(world.open("two.test").await).await;
    let hint = r#"its address is not public: network.allow_private = ["127.0.0.2"]"#;
    assert_eq!(world.problems(), [format!("refused two.test:PORT: {hint}")]);
    world.pair(world.open("both.test").await).await;
    assert_eq!(forbidden.into_std().unwrap().accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_failed_dial_resets_once_every_address_is_tried() {
    let world = World::new(Port::Other, "allow = ['*:PORT']\nallow_private = ['127.0.0.0/30']").await;
    world.pair(world.open("both.test").await).await;
    assert_reset(world.open("two.test").await).await;
    assert_reset(world.open("none.test").await).await;
    assert_eq!(
        world.problems(),
        [
            "failed two.test:PORT: cannot connect: Connection refused (os error 111)",
            "failed none.test:PORT: cannot resolve the name: no such name",
        ]
    );
}

#[tokio::test]
async fn connections_are_bounded() {
    raise_descriptor_limit();
    let world = World::new(Port::Other, POLICY).await;
    let inside = world.open("a.test").await;
    let mut open = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        open.push(world.pair(inside).await);
    }
    assert_reset(inside).await;
    assert_eq!(world.problems(), ["refused a.test:PORT: a run may have at most 256 open connections"]);

    let (mut program, server) = open.pop().unwrap();
    program.shutdown().await.unwrap();
    drop(server);
    assert_eq!(read_rest(&mut program).await.as_deref(), Ok(""));
    world.pair(inside).await;
}

#[tokio::test]
async fn listeners_are_bounded() {
    raise_descriptor_limit();
    let world = World::new(Port::Other, "allow = ['*:*']").await;
    let mut last = None;
    for index in 0..MAX_LISTENERS {
        last = Some(world.open(&format!("n{index}.test")).await);
    }
    assert!(world.relay.permits(last.unwrap()));
    let extra = world.stand_in("extra.test").await;
    assert!(!world.relay.permits(extra));
    assert_eq!(world.problems(), ["refused extra.test:PORT: a run may have at most 512 destinations"]);
    let error = world.relay.serve(std::net::TcpListener::bind(extra).unwrap()).unwrap_err();
    assert_eq!(error.message, "cannot serve a listener of the run: a run may have at most 512 destinations");
}

#[tokio::test]
async fn dropping_the_relay_closes_everything() {
    for role in [Port::Other, Port::Http, Port::Tls] {
        let world = World::new(role, POLICY).await;
        let inside = world.open("a.test").await;
        let (mut program, mut server) = world.pair(inside).await;
        drop(world.relay);
        assert_eq!(read_rest(&mut program).await.as_deref(), Ok(""));
        assert_eq!(read_rest(&mut server).await.as_deref(), Ok(""));
        assert_eq!(TcpStream::connect(inside).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}
