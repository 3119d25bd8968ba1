use rustls::ClientConnection;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;

fn client(world: &World) -> Arc<rustls::ClientConfig> {
    Trust::new(vec![world.authority.certificate().clone()]).unwrap().client()
}

fn hello(world: &World, name: &'static str) -> Vec<u8> {
    let mut bytes = Vec::new();
    ClientConnection::new(client(world), name.try_into().unwrap()).unwrap().write_tls(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn tls_for_the_allowed_name_runs_end_to_end() {
    let world = World::new(Port::Tls, POLICY).await;
    let (program, server) = world.pair(world.open("a.test").await).await;
    let acceptor = TlsAcceptor::from(world.authority.server(&"a.test".parse().unwrap()).unwrap());
    // The client trusts only the server's own CA, so an intercepted handshake would fail.
    let connect = TlsConnector::from(client(&world)).connect("A.test".try_into().unwrap(), program);
    let (mut program, mut server) = tokio::try_join!(soon(connect), acceptor.accept(server)).unwrap();
    send(&mut program, "hi\n").await;
    assert_eq!(read_until(&mut server, "\n").await, "hi\n");
}

#[tokio::test]
async fn a_hello_in_many_records_is_read_whole() {
    let world = World::new(Port::Tls, POLICY).await;
    let (mut program, mut server) = world.pair(world.open("a.test").await).await;
    let mut sent = Vec::new();
    for piece in hello(&world, "a.test")[5..].chunks(20) {
        let record = [&[22, 3, 1, 0, piece.len() as u8], piece].concat();
        program.write_all(&record).await.unwrap();
        tokio::task::yield_now().await;
        sent.extend(record);
    }
    let mut received = vec![0; sent.len()];
    soon(server.read_exact(&mut received)).await.unwrap();
    assert_eq!(received, sent);
}

#[tokio::test]
async fn no_byte_of_another_opening_reaches_the_server() {
    let world = World::new(Port::Tls, POLICY).await;
    let inside = world.open("a.test").await;
    for (opening, reason) in [
        (hello(&world, "b.test"), "the TLS server name is `b.test`: connect to that name itself"),
        (hello(&world, "127.0.0.1"), "the TLS server name must be `a.test`"),
        (b"GET / HTTP/1.1\r\n\r\n".into(), "this port carries only TLS 1.2 and later"),
    ] {
        let (mut program, mut server) = world.pair(inside).await;
        program.write_all(&opening).await.unwrap();
        assert_eq!(read_rest(&mut program).await, Err(ErrorKind::ConnectionReset));
        assert_eq!(read_rest(&mut server).await.as_deref(), Ok(""));
        assert_eq!(world.problems(), [format!("refused a.test:PORT: {reason}")]);
    }
}

/// A hello that takes exactly `size` bytes, in three records.
fn hello_of_size(world: &World, size: usize) -> Vec<u8> {
    let message = |padding: usize| {
        let mut config = (*client(world)).clone();
        config.alpn_protocols = (0..150).map(|n| vec![b'a'; 1 + (padding + n) / 150]).collect();
        let mut bytes = Vec::new();
        let mut connection = ClientConnection::new(config.into(), "a.test".try_into().unwrap()).unwrap();
        while connection.wants_write() {
            connection.write_tls(&mut bytes).unwrap();
        }
        Vec::from_iter(bytes.chunks(5 + (16 << 10)).flat_map(|record| &record[5..]).copied())
    };
    let message = message(size - 15 - message(0).len());
    let record = |piece: &[u8]| [&[22, 3, 1][..], &(piece.len() as u16).to_be_bytes(), piece].concat();
    message.chunks(size / 3).flat_map(record).collect()
}

#[tokio::test]
async fn a_hello_may_be_32_kib() {
    let world = World::new(Port::Tls, POLICY).await;
    let inside = world.open("a.test").await;
    let (mut program, mut server) = world.pair(inside).await;
    program.write_all(&hello_of_size(&world, 32 << 10)).await.unwrap();
    soon(server.read_exact(&mut vec![0; 32 << 10])).await.unwrap();

    let (mut program, mut server) = world.pair(inside).await;
    program.write_all(&hello_of_size(&world, (32 << 10) + 1)).await.unwrap();
    assert_eq!(read_rest(&mut server).await.as_deref(), Ok(""));
    assert_eq!(world.problems(), ["refused a.test:PORT: the TLS hello is larger than 32 KiB"]);
}

#[tokio::test]
async fn a_damaged_hello_is_passed_on_only_with_the_allowed_name() {
    let world = World::new(Port::Tls, POLICY).await;
    let inside = world.open("a.test").await;
    let mut passed = 0;
    let samples = [hello(&world, "a.test"), hello(&world, "bbbb.example")];
    for seed in 0..crate::property::scaled(200) {
        let sent = crate::property::damaged(&mut fastrand::Rng::with_seed(seed), &samples[seed as usize % 2]);
        let seen = world.relayed(inside, &sent).await;
        let has_name = seen.to_ascii_lowercase().windows(8).any(|window| window == b"\0\x06a.test");
        assert!(seen.is_empty() || has_name && sent.starts_with(&seen), "{sent:?}");
        passed += usize::from(has_name);
    }
    assert!(passed > 0);
}
