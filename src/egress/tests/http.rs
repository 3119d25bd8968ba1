use super::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
const OK: &str = "HTTP/1.1 200 Fine\r\nContent-Length: 0\r\n\r\n";

async fn exchange(program: &mut TcpStream, server: &mut TcpStream, request: &str) -> String {
    send(program, request).await;
    let seen = read_head(server).await;
    send(server, OK).await;
    assert_eq!(read_head(program).await, OK);
    seen
}

#[tokio::test]
async fn every_request_must_name_the_allowed_host() {
    let world = World::new(Port::Http, POLICY).await;
    let inside = world.open("a.test").await;
    let other = "the request is for `b.test:PORT`: connect to that host itself";
    for (request, reason) in [
        ("GET / HTTP/1.1\r\nHost: b.test", other),
        ("GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test", other),
        ("GET http://b.test/ HTTP/1.1\r\nHost: a.test", other),
        ("GET / HTTP/1.1\r\nHost: a.test:1", "the request is for `a.test:1`: connect to that host itself"),
        ("GET / HTTP/1.1\r\nHost: a.test@b.test", "the request's host is malformed"),
        ("CONNECT a.test HTTP/1.1", "CONNECT would lead to another host: connect to that host itself"),
        (
            "PUT / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked",
            "a request's Transfer-Encoding must be `chunked`",
        ),
    ] {
        let (mut program, mut server) = world.pair(inside).await;
        assert_eq!(exchange(&mut program, &mut server, GET).await, GET);
        send(&mut program, &format!("{request}\r\n\r\n")).await;
        assert!(read_head(&mut program).await.starts_with("HTTP/1.1 403 Forbidden\r\n"), "{request}");
        let reason_told = reason.replace("PORT", &world.port.to_string());
        assert_eq!(read_rest(&mut program).await, Ok(format!("sandboxd: {reason_told}\n")));
        assert_eq!(read_rest(&mut server).await.as_deref(), Ok(""));
        assert_eq!(world.problems(), [format!("refused a.test:PORT: {reason}")]);
    }
}

#[tokio::test]
async fn other_protocols_are_refused() {
    let world = World::new(Port::Http, POLICY).await;
    let inside = world.open("a.test").await;
    for opening in
        ["SSH-2.0-x\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET / HTTP/1.1\r\nHost : b.test\r\n\r\n"]
    {
        let (mut program, mut server) = world.pair(inside).await;
        send(&mut program, opening).await;
        assert_eq!(read_rest(&mut server).await.as_deref(), Ok(""));
        assert_eq!(world.problems(), ["refused a.test:PORT: this port carries only well-formed HTTP/1"]);
    }
}

#[tokio::test]
async fn a_request_reaches_the_server_with_one_meaning() {
    let world = World::new(Port::Http, POLICY).await;
    let inside = world.open("a.test").await;
    let chunked = "PUT / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n";
    let odd_case = "GET / HTTP/1.1\r\nhOST: A.test.\r\n\r\n";
    for (request, expected) in [
        (odd_case, odd_case),
        ("GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nhost: a.test\r\n\r\n"),
        ("GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: h2c\r\n\r\n", GET),
        (&(chunked.replace("Transfer", "Content-Length: 1\r\nTransfer") + "1\r\nx\r\n0\r\n\r\n"), chunked),
    ] {
        let (mut program, mut server) = world.pair(inside).await;
        send(&mut program, request).await;
        assert_eq!(read_head(&mut server).await, expected);
    }
}

#[tokio::test]
async fn a_half_closed_client_gets_its_response() {
    let world = World::new(Port::Http, POLICY).await;
    let (mut program, mut server) = world.pair(world.open("a.test").await).await;
    send(&mut program, "POST / HTTP/1.0\r\nContent-Length: 3\r\n\r\nhi\n").await;
    program.shutdown().await.unwrap();
    read_head(&mut server).await;
    assert_eq!(read_until(&mut server, "\n").await, "hi\n");
    send(&mut server, "HTTP/1.0 200 OK\r\n\r\nbody").await;
    drop(server);
    assert_eq!(read_rest(&mut program).await.as_deref(), Ok("HTTP/1.0 200 OK\r\n\r\nbody"));
}

#[tokio::test]
async fn a_connection_outlasts_the_servers_idle_close() {
    let world = World::new(Port::Http, POLICY).await;
    let (mut program, mut server) = world.pair(world.open("a.test").await).await;
    exchange(&mut program, &mut server, GET).await;
    server.shutdown().await.unwrap();
    assert_eq!(read_rest(&mut server).await.as_deref(), Ok(""));
    send(&mut program, GET).await;
    assert_eq!(read_head(&mut world.accept().await).await, GET);
}

#[tokio::test]
async fn only_an_agreed_websocket_leaves_http() {
    let world = World::new(Port::Http, POLICY).await;
    let inside = world.open("a.test").await;
    let offer = "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let agreed = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

    let (mut program, mut server) = world.pair(inside).await;
    send(&mut program, offer).await;
    assert_eq!(read_head(&mut server).await, offer);
    send(&mut server, &format!("{agreed}ping\n")).await;
    assert_eq!(read_until(&mut program, "ping\n").await, format!("{agreed}ping\n"));
    send(&mut program, "pong\n").await;
    assert_eq!(read_until(&mut server, "\n").await, "pong\n");

    let (mut program, mut server) = world.pair(inside).await;
    exchange(&mut program, &mut server, offer).await;
    send(&mut program, &GET.replace("a.test", "b.test")).await;
    assert!(read_head(&mut program).await.starts_with("HTTP/1.1 403 "));

    let (mut program, mut server) = world.pair(inside).await;
    send(&mut program, GET).await;
    read_head(&mut server).await;
    send(&mut server, agreed).await;
    assert!(
        read_rest(&mut program).await.unwrap().ends_with("sandboxd: the server switched protocols unasked\n")
    );
}

#[tokio::test]
async fn nothing_is_read_where_every_host_is_allowed() {
    for role in [Port::Http, Port::Tls] {
        let world = World::new(role, &POLICY.replace("a.test:PORT", "*:PORT")).await;
        let (mut program, mut server) = world.pair(world.open("a.test").await).await;
        send(&mut program, "SSH-2.0-x\r\n").await;
        assert_eq!(read_until(&mut server, "\n").await, "SSH-2.0-x\r\n");
    }
}

#[tokio::test]
async fn a_head_is_bounded() {
    let world = World::new(Port::Http, POLICY).await;
    let inside = world.open("a.test").await;
    let with = |more: String| GET.replace("\r\n\r\n", &format!("\r\n{more}\r\n"));
    let headers = |count: usize| with("A: b\r\n".repeat(count - 1));
    let sized = |size: usize| with(format!("A: {}\r\n", "b".repeat(size - GET.len() - 5)));
    for request in [headers(100), sized(64 << 10)] {
        let (mut program, mut server) = world.pair(inside).await;
        send(&mut program, &request).await;
        soon(server.read_exact(&mut vec![0; request.len()])).await.unwrap();
    }
    // hyper looks at the size between reads, so one byte more is sure to be refused only if it comes late.
    let unfinished = sized((64 << 10) + 1)[..64 << 10].to_owned();
    for request in [headers(101), unfinished, sized(256 << 10)] {
        assert_eq!(world.relayed(inside, request.as_bytes()).await, b"");
        assert_eq!(
            world.problems(),
            ["refused a.test:PORT: a request's head is at most 64 KiB and 100 headers"]
        );
    }
}

#[tokio::test]
async fn a_damaged_head_reaches_the_server_only_for_the_allowed_host() {
    let world = World::new(Port::Http, POLICY).await;
    let inside = world.open("a.test").await;
    let mut passed = 0;
    let samples =
        ["GET /b HTTP/1.1\r\nHost: a.test\r\nX-Host: b.test\r\n\r\n", &GET.replace("a.test", "b.test")];
    for seed in 0..crate::property::scaled(300) {
        let sent = crate::property::damaged(
            &mut fastrand::Rng::with_seed(seed),
            samples[seed as usize % 2].as_bytes(),
        );
        let (mut program, mut server) = world.pair(inside).await;
        program.write_all(&sent).await.unwrap();
        program.shutdown().await.unwrap();
        let mut seen = Vec::new();
        while !seen.ends_with(b"\r\n\r\n") && matches!(soon(server.read_buf(&mut seen)).await, Ok(1..)) {}
        let seen = String::from_utf8_lossy(&seen).to_lowercase();
        let mut hosts = seen.lines().filter_map(|line| line.strip_prefix("host:")).peekable();
        assert_eq!(hosts.peek().is_some(), !seen.is_empty(), "{seen:?}");
        assert!(hosts.all(|host| [" a.test", " a.test."].contains(&host)), "{seen:?}");
        passed += usize::from(!seen.is_empty());
    }
    assert!(passed > 10, "{passed}");
}
