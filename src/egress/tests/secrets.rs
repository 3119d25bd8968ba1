use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::*;

const VALUE: &str = "sk-real/0123456789";
const KEY: &str = "sandboxd-placeholder-KEY";
const GET: &str = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";

type Ends = (client::TlsStream<TcpStream>, server::TlsStream<TcpStream>);

/// `KEY` and `KEY_2` are for `a.test`, `OTHER` is for `one.test`, and `both.test` has no secret.
struct Vault {
    world: World,
    folder: TempDir,
    inside: SocketAddr,
}

impl Vault {
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut policy = POLICY.replace("a.test:PORT", "*.test:PORT");
        for (env, host, value) in
            [("KEY", "a", VALUE), ("KEY_2", "a", "second-value"), ("OTHER", "one", "other-value")]
        {
            let file = folder.path().join(env);
            std::fs::write(&file, format!("{value}\n")).unwrap();
            policy += &format!("[[secrets]]\nenv = '{env}'\nhost = '{host}.test:PORT'\nfile = {file:?}\n");
        }
        let world = World::new(Port::Tls, &policy).await;
        Self { inside: world.open("a.test").await, world, folder }
    }

    async fn accept(&self, authority: &Authority, name: &str) -> io::Result<server::TlsStream<TcpStream>> {
        let acceptor = TlsAcceptor::from(authority.server(&name.parse().unwrap()).unwrap());
        soon(acceptor.accept(self.world.accept().await)).await
    }

    async fn connect(
        &self,
        inside: SocketAddr,
        name: &'static str,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let bundle = self.world.relay.ca_bundle();
        let trust =
            Trust::new(CertificateDer::pem_slice_iter(&bundle).map(Result::unwrap).collect()).unwrap();
        let stream = TcpStream::connect(inside).await?;
        soon(TlsConnector::from(trust.client()).connect(name.try_into().unwrap(), stream)).await
    }

    async fn pair_at(&self, inside: SocketAddr, name: &'static str) -> Ends {
        tokio::try_join!(self.connect(inside, name), self.accept(&self.world.authority, name)).unwrap()
    }

    async fn pair(&self) -> Ends {
        self.pair_at(self.inside, "a.test").await
    }

    /// A connection on which the server has read a request.
    async fn asked(&self, request: &str) -> Ends {
        let (mut program, mut server) = self.pair().await;
        send(&mut program, request).await;
        read_head(&mut server).await;
        (program, server)
    }
}

#[tokio::test]
async fn a_run_gets_placeholders_and_our_ca_only_with_secrets() {
    let count = |relay: &Relay| CertificateDer::pem_slice_iter(&relay.ca_bundle()).count();
    let vault = Vault::new().await;
    let env = vault.world.relay.env("/ca.crt");
    assert!(env.contains(&("KEY".into(), KEY.into())));
    assert!(env.contains(&("SSL_CERT_FILE".into(), "/ca.crt".into())));
    assert_eq!(count(&vault.world.relay), 2);
    assert_eq!(count(&World::new(Port::Tls, POLICY).await.relay), 1);
}

#[tokio::test]
async fn the_value_goes_into_headers_and_nowhere_else() {
    let vault = Vault::new().await;
    let (mut program, mut server) = vault.pair().await;
    let request = |key: &str, second: &str, encoding: &str| {
        let basic = BASE64_STANDARD.encode(format!("me:{key}"));
        format!(
            "POST /{KEY} HTTP/1.1\r\nHost: a.test\r\nX-Keys: {key}, {second}, sandboxd-placeholder-OTHER\r\n\
             Authorization: Basic {basic}\r\nContent-Length: 25\r\nAccept-Encoding: {encoding}\r\n\r\n{KEY}!"
        )
    };
    send(&mut program, &request(KEY, &format!("{KEY}_2"), "gzip\r\nRange: bytes=0-3")).await;
    assert_eq!(read_until(&mut server, "!").await, request(VALUE, "second-value", "identity"));
}

#[tokio::test]
async fn other_hosts_get_only_the_placeholder() {
    let vault = Vault::new().await;
    for name in ["one.test", "both.test"] {
        let (mut program, mut server) = vault.pair_at(vault.world.open(name).await, name).await;
        let request =
            format!("GET / HTTP/1.1\r\nHost: {name}\r\nX-Key: {KEY}\r\nAccept-Encoding: identity\r\n\r\n");
        send(&mut program, &request).await;
        assert_eq!(read_head(&mut server).await, request);
        let leaf = &program.get_ref().1.peer_certificates().unwrap()[0];
        let is_the_servers_own = leaf.windows(7).any(|window| window == b"test CA");
        assert_eq!(is_the_servers_own, name == "both.test", "only a host with a secret is intercepted");
    }
}

#[tokio::test]
async fn a_request_that_could_carry_the_value_elsewhere_is_refused() {
    let vault = Vault::new().await;
    std::fs::write(vault.folder.path().join("KEY"), "v".repeat(8 << 10)).unwrap();
    // The longest value, as often as fits.
    vault.asked(&format!("GET / HTTP/1.1\r\nX-Many: {}\r\n\r\n", KEY.repeat(16))).await;
    for (header, reason) in [
        ("Host: b.test", "the request is for `b.test:PORT`: connect to that host itself"),
        ("Upgrade: websocket", "a host that has a secret cannot be reached by WebSocket"),
        (&format!("X-Many: {}", KEY.repeat(16)), "the request's headers hold too many placeholders"),
    ] {
        let (mut program, mut server) = vault.pair().await;
        send(&mut program, &format!("GET / HTTP/1.1\r\n{header}\r\nX-Key: {KEY}\r\n\r\n")).await;
        let status = if header.starts_with("Upgrade") { 426 } else { 403 };
        assert!(read_head(&mut program).await.starts_with(&format!("HTTP/1.1 {status} ")));
        // It is a reset if the relay closes with the server's session tickets unread.
        let end = soon(server.read_u8()).await.unwrap_err().kind();
        assert!(matches!(end, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset), "{end}");
        assert_eq!(vault.world.problems(), [format!("refused a.test:PORT: {reason}")]);
    }
}

#[tokio::test]
async fn a_server_that_is_not_verified_gets_nothing() {
    let vault = Vault::new().await;
    let stranger = Authority::new("stranger").unwrap();
    for (authority, name, cause) in [
        (&stranger, "a.test", "UnknownIssuer"),
        (&vault.world.authority, "b.test", "certificate not valid for name \"a.test\""),
    ] {
        let ((), accepted) = tokio::join!(assert_reset(vault.inside), vault.accept(authority, name));
        assert_eq!(accepted.unwrap_err().kind(), ErrorKind::UnexpectedEof);
        let start = "failed a.test:PORT: cannot make a verified TLS connection: invalid peer certificate";
        let problem = vault.world.problems().concat();
        assert!(problem.starts_with(&format!("{start}: {cause}")), "{problem}");
    }
    vault.pair().await;
}

#[tokio::test]
async fn an_echo_is_scrubbed_from_every_part_of_a_response() {
    let vault = Vault::new().await;
    let (mut program, mut server) = vault.asked("GET / HTTP/1.1\r\nTE: trailers\r\n\r\n").await;
    let head = format!("HTTP/1.1 302 {VALUE}\r\nX-Second-Value: 1\r\nLocation: //b.test/{VALUE}\r\n");
    send(&mut server, &format!("{head}Trailer: x-end\r\nTransfer-Encoding: chunked\r\n\r\n")).await;
    for byte in VALUE.chars() {
        send(&mut server, &format!("1\r\n{byte}\r\n")).await;
        tokio::task::yield_now().await;
    }
    send(&mut server, &format!("0\r\nX-End: {VALUE}\r\n\r\n")).await;
    assert_eq!(
        read_head(&mut program).await,
        format!(
            "HTTP/1.1 302 Found\r\nLocation: //b.test/{KEY}\r\nTrailer: x-end\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
    );
    assert_eq!(read_head(&mut program).await, format!("18\r\n{KEY}\r\n0\r\nx-end: {KEY}\r\n\r\n"));
}

#[tokio::test]
async fn bodies_of_each_framing_arrive_whole() {
    let vault = Vault::new().await;
    let sized = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", VALUE.len());
    let chunked = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n18\r\n{KEY}\r\n0\r\n\r\n"
    );
    for (method, response, expected) in [
        ("GET", format!("{sized}{VALUE}"), chunked.clone()),
        ("GET", format!("HTTP/1.1 200 OK\r\n\r\n{VALUE}"), chunked),
        ("HEAD", sized.clone(), sized.replace("\r\n\r\n", "\r\nconnection: close\r\n\r\n")),
    ] {
        let (mut program, mut server) =
            vault.asked(&format!("{method} / HTTP/1.1\r\nConnection: close\r\n\r\n")).await;
        send(&mut server, &response).await;
        drop(server);
        assert_eq!(read_rest(&mut program).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_response_streams_and_a_cut_one_keeps_its_last_word_back() {
    let vault = Vault::new().await;
    let (mut program, mut server) = vault.asked(GET).await;
    send(&mut server, &format!("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ndata: 1\n\n{}", &VALUE[..12]))
        .await;
    read_head(&mut program).await;
    assert_eq!(read_until(&mut program, "\n\r\n").await, "9\r\ndata: 1\n\n\r\n");
    drop(server);
    assert_eq!(soon(program.read_u8()).await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn a_response_that_cannot_be_scrubbed_is_withheld() {
    let vault = Vault::new().await;
    let cause = "the response is compressed or partial, so it cannot be checked for the secret";
    for head in [
        "200 OK\r\nContent-Encoding: gzip",
        "200 OK\r\nContent-Encoding: identity\r\nContent-Encoding: br",
        "200 OK\r\nTransfer-Encoding: gzip, chunked",
        "206 Partial Content",
    ] {
        let (mut program, mut server) = vault.asked(GET).await;
        send(&mut server, &format!("HTTP/1.1 {head}\r\n\r\n4\r\nbody\r\n")).await;
        assert!(read_head(&mut program).await.starts_with("HTTP/1.1 502 "));
        assert_eq!(read_rest(&mut program).await, Ok(format!("sandboxd: {cause}\n")));
        assert_eq!(vault.world.problems(), [format!("failed a.test:PORT: {cause}")]);
    }
}

#[tokio::test]
async fn the_file_is_read_for_each_connection() {
    let vault = Vault::new().await;
    let file = vault.folder.path().join("KEY");
    let failed = |cause| [format!("failed a.test:PORT: cannot read the secret `KEY`: {cause}")];
    std::fs::remove_file(&file).unwrap();
    assert_reset(vault.inside).await;
    assert_eq!(vault.world.problems(), failed("No such file or directory (os error 2)"));
    for text in ["\n", "two\nlines", &"v".repeat(8193)] {
        std::fs::write(&file, text).unwrap();
        assert_reset(vault.inside).await;
        assert_eq!(
            vault.world.problems(),
            failed("its file must hold one line of printable ASCII, of at most 8 KiB")
        );
    }
    std::fs::write(&file, "rotated").unwrap();
    let (mut program, mut server) = vault.pair().await;
    send(&mut program, &format!("GET / HTTP/1.1\r\nX-Key: {KEY}\r\n\r\n")).await;
    assert!(read_head(&mut server).await.contains("X-Key: rotated\r\n"));
}

#[tokio::test]
async fn python_with_strict_checks_and_curl_trust_the_relay() {
    const PYTHON: &str = "
import http.client, os, socket, ssl, sys
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
client = http.client.HTTPConnection('a.test')
client.sock = context.wrap_socket(socket.create_connection(sys.argv[1].split(':')), server_hostname='a.test')
client.request('GET', '/', headers={'X-Key': os.environ['KEY']})
print(client.getresponse().read().decode(), end='')";
    let vault = Vault::new().await;
    let bundle = vault.folder.path().join("bundle");
    std::fs::write(&bundle, vault.world.relay.ca_bundle()).unwrap();
    let inside = vault.inside.to_string();
    let header = format!("X-Key: {KEY}");
    let route = format!("::{inside}");
    let curl = ["curl", "-qsS", "--noproxy", "*", "--connect-to", &route, "-H", &header, "https://a.test"];
    for words in [&["python3", "-c", PYTHON, &inside][..], &curl] {
        let mut command = Command::new(words[0]);
        for (name, value) in vault.world.relay.env(bundle.to_str().unwrap()) {
            command.env(name, value);
        }
        command.args(&words[1..]);
        let output = tokio::task::spawn_blocking(move || command.output().unwrap());
        let mut server = vault.accept(&vault.world.authority, "a.test").await.unwrap();
        assert!(read_head(&mut server).await.contains(&format!("X-Key: {VALUE}\r\n")));
        send(&mut server, &format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{VALUE}", VALUE.len()))
            .await;
        let output = soon(output).await.unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(0), KEY.as_bytes()), "{output:?}");
    }
}
