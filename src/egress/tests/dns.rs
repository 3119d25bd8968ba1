use simple_dns::RCODE;

use super::*;
use crate::egress::STAND_INS;
use crate::egress::names::MAX_NAMES;
use crate::egress::report::MAX_ENTRIES;

async fn outcome(world: &World, query: &[u8]) -> (RCODE, usize) {
    let reply = world.ask(query).await;
    let reply = Packet::parse(&reply).unwrap();
    assert_eq!(reply.id(), 7);
    (reply.rcode(), reply.answers.len())
}

#[tokio::test]
async fn each_allowed_name_has_one_stand_in() {
    let world = World::new(Port::Other, "allow = ['*.a.test']").await;
    let first = world.stand_in("x.a.test").await;
    assert!(matches!(first.ip(), IpAddr::V4(ip) if STAND_INS.contains(&ip)));
    assert_ne!(world.stand_in("y.a.test").await, first);
    assert_eq!(world.stand_in("X.A.test").await, first);
    for kind in [TYPE::AAAA, TYPE::TXT, TYPE::MX, TYPE::HTTPS] {
        assert_eq!(outcome(&world, &query("x.a.test", kind)).await, (RCODE::NoError, 0));
    }
    assert_eq!(world.problems(), [""; 0]);
}

#[tokio::test]
async fn other_names_do_not_exist_and_are_reported_once() {
    let world = World::new(Port::Other, POLICY).await;
    assert_eq!(outcome(&world, &query("a.test", TYPE::A)).await, (RCODE::NoError, 1));
    let mut one_label = query("a-test", TYPE::A);
    one_label[14] = b'.';
    for query in [
        query("b.test", TYPE::A),
        query("B.test", TYPE::TXT),
        query("_http._tcp.a.test", TYPE::SRV),
        query("1.0.64.127.in-addr.arpa", TYPE::PTR),
        query("\x1b[2J.test", TYPE::A),
        one_label,
    ] {
        assert_eq!(outcome(&world, &query).await, (RCODE::NameError, 0));
    }
    let hint = r#"the policy does not allow it: network.allow = ["b.test"]"#;
    assert_eq!(world.problems(), [format!("refused b.test: {hint}")]);
}

#[tokio::test]
async fn tcp_gives_the_same_answers() {
    let world = World::new(Port::Other, POLICY).await;
    let mut stream = TcpStream::connect(world.dns_tcp).await.unwrap();
    for query in [query("a.test", TYPE::A), query("b.test", TYPE::A)] {
        stream.write_all(&[&[0, query.len() as u8], &*query].concat()).await.unwrap();
        let mut reply = vec![0; soon(stream.read_u16()).await.unwrap().into()];
        stream.read_exact(&mut reply).await.unwrap();
        assert_eq!(reply, world.ask(&query).await);
    }
    stream.write_u16(u16::MAX).await.unwrap();
    assert_eq!(read_rest(&mut stream).await.as_deref(), Ok(""));
}

#[tokio::test]
async fn damaged_queries_are_answered() {
    let world = World::new(Port::Other, POLICY).await;
    assert_eq!(outcome(&world, &query("a.test", TYPE::A)[..15]).await, (RCODE::FormatError, 0));
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..5000 {
        // One more record, of any type, since the parser reads those too.
        let mut query = query("a.test", TYPE::A);
        let length = random.u8(..40);
        query[11] = 1;
        query.extend([0, 0, random.u8(..70), 0, 1, 0, 0, 0, 0, 0, length]);
        query.extend((0..length).map(|_| random.choice([0, 1, 2, 4, 12, 0xc0, 0xff]).unwrap()));
        let position = random.usize(3..query.len());
        query[position] = random.u8(..);
        assert_eq!(world.ask(&query).await[..2], [0, 7]);
    }
    assert_eq!(outcome(&world, &query("a.test", TYPE::A)).await, (RCODE::NoError, 1));
}

#[tokio::test]
async fn the_table_and_the_report_are_bounded() {
    let world = World::new(Port::Other, "allow = ['*.test']").await;
    for index in 0..MAX_NAMES + MAX_ENTRIES + 3 {
        let expected = if index < MAX_NAMES { (RCODE::NoError, 1) } else { (RCODE::NameError, 0) };
        assert_eq!(outcome(&world, &query(&format!("n{index}.test"), TYPE::A)).await, expected);
    }
    assert_eq!(outcome(&world, &query("n0.test", TYPE::A)).await, (RCODE::NoError, 1));
    let report = world.relay.take_report();
    assert_eq!((report.refused.len(), report.omitted), (MAX_ENTRIES, 3));
    assert_eq!(report.refused[0].reason, "a run may have at most 4096 host names");
}

#[tokio::test]
async fn a_query_may_be_1232_bytes() {
    let world = World::new(Port::Other, POLICY).await;
    for (size, is_answered) in [(1232_u16, true), (1233, false)] {
        let mut sent = [&size.to_be_bytes()[..], &query("a.test", TYPE::A)].concat();
        sent.resize(2 + usize::from(size), 0);
        let mut stream = TcpStream::connect(world.dns_tcp).await.unwrap();
        stream.write_all(&sent).await.unwrap();
        assert_eq!(soon(stream.read_u16()).await.is_ok(), is_answered);
    }
}
