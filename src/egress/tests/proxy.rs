use super::*;

const ANY: &str = "allow = ['*:PORT']
    allow_private = ['127.0.0.1', '127.0.0.9']
    hosts = { 'a.test' = '127.0.0.1' }";

async fn proxied(role: Port, variable: &str, no_proxy: &str) -> (World, TcpListener) {
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://me:p%40ss@{}", proxy.local_addr().unwrap());
    (World::with_env(role, ANY, &[(variable, &url), ("NO_PROXY", no_proxy)]).await, proxy)
}

#[tokio::test]
async fn connections_go_through_the_proxy() {
    for (role, variable) in
        [(Port::Other, "HTTPS_PROXY"), (Port::Tls, "https_proxy"), (Port::Http, "HTTP_PROXY")]
    {
        let (world, proxy) = proxied(role, variable, "").await;
        for (inside, host) in [
            (world.open("one.test").await, "one.test"),
            (world.open("none.test").await, "none.test"),
            (world.open("a.test").await, "127.0.0.1"),
            (world.open("both.test").await, "127.0.0.1"),
            (world.listen(([127, 0, 0, 9], world.port).into()), "127.0.0.9"),
        ] {
            let mut program = TcpStream::connect(inside).await.unwrap();
            let mut tunnel = soon(proxy.accept()).await.unwrap().0;
            let target = format!("{host}:{}", world.port);
            assert_eq!(
                read_head(&mut tunnel).await,
                format!(
                    "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n\
                     User-Agent: sandboxd/{}\r\n\r\n",
                    env!("CARGO_PKG_VERSION")
                )
            );
            send(&mut tunnel, "HTTP/1.1 200 OK\r").await;
            tokio::time::sleep(Duration::from_millis(2)).await;
            send(&mut tunnel, "\n\r\nbanner\n").await;
            assert_eq!(read_until(&mut program, "\n").await, "banner\n");
        }
        world.assert_not_dialled().await;
    }
}

#[tokio::test]
async fn no_proxy_exempts_names_and_addresses() {
    for no_proxy in ["other.test, .test", "127.0.0.0/8", "*"] {
        let (world, proxy) = proxied(Port::Other, "HTTPS_PROXY", no_proxy).await;
        world.pair(world.open("one.test").await).await;
        assert_eq!(proxy.into_std().unwrap().accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[tokio::test]
async fn the_proxy_is_not_asked_for_a_private_address() {
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = proxy.local_addr().unwrap().to_string();
    let world = World::with_env(Port::Other, "allow = ['*:PORT']", &[("HTTPS_PROXY", &url)]).await;
    let hint = r#"its address is not public: network.allow_private = ["127.0.0.1"]"#;
    assert_reset(world.open("one.test").await).await;
    assert_eq!(world.problems(), [format!("refused one.test:PORT: {hint}")]);
    let _program = TcpStream::connect(world.open("none.test").await).await.unwrap();
    assert!(read_head(&mut soon(proxy.accept()).await.unwrap().0).await.starts_with("CONNECT none.test:"));
}

#[tokio::test]
async fn a_proxys_refusal_is_reported_without_its_url() {
    let (world, proxy) = proxied(Port::Other, "HTTPS_PROXY", "").await;
    let inside = world.open("one.test").await;
    let sized = |size: usize| format!("{:1$}\r\n\r\n", "HTTP/1.1 407 Who", size - 4);
    let none = "it gave no HTTP reply";
    let refused = "it answered 407";
    for (reply, cause) in [(&*sized(8 << 10), refused), (&*sized((8 << 10) + 1), none), ("HTTP/1.1 2", none)]
    {
        tokio::join!(assert_reset(inside), async {
            let mut tunnel = soon(proxy.accept()).await.unwrap().0;
            read_head(&mut tunnel).await;
            send(&mut tunnel, reply).await;
        });
        let expected = format!("failed one.test:PORT: cannot connect through the host's proxy: {cause}");
        assert_eq!(world.problems(), [expected]);
    }
}

#[tokio::test]
async fn an_unusable_proxy_is_not_gone_around() {
    for url in ["socks5://me:pass@127.0.0.1:1", "https://127.0.0.1:1", "not a url"] {
        let world = World::with_env(Port::Other, POLICY, &[("HTTPS_PROXY", url)]).await;
        assert_reset(world.open("a.test").await).await;
        let cause = "cannot use the host's proxy: set HTTPS_PROXY and HTTP_PROXY to `http://` URLs";
        assert_eq!(world.problems(), [format!("failed a.test:PORT: {cause}")]);
        world.assert_not_dialled().await;
    }
}
