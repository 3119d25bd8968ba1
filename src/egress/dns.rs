//! A run's DNS server. It answers from the policy alone, and has no way to forward a query.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{
    CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE, header_buffer,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::run::RunNetwork;
use crate::policy::network::Name;

/// One question, with EDNS options and padding, is far smaller.
const MAX_QUERY: usize = 1232;
const HEADER: usize = 12;
const MAX_LABEL: u8 = 63;
const TTL_SECONDS: u32 = 3600;

pub(super) async fn serve_udp(run: Arc<RunNetwork>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY];
    while let Ok((length, peer)) = socket.recv_from(&mut query).await {
        if let Some(reply) = reply(&run, &query[..length]) {
            // A client that has gone needs no answer.
            let _ = socket.send_to(&reply, peer).await;
        }
    }
}

pub(super) async fn serve_tcp(run: Arc<RunNetwork>, mut stream: TcpStream) {
    while exchange(&run, &mut stream).await.is_ok() {}
}

async fn exchange(run: &RunNetwork, stream: &mut TcpStream) -> io::Result<()> {
    let mut buffer = [0; MAX_QUERY];
    let length = usize::from(stream.read_u16().await?);
    let query = buffer.get_mut(..length).ok_or(io::ErrorKind::InvalidData)?;
    stream.read_exact(query).await?;
    let reply = reply(run, query).ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
}

/// `None` for what is not a query at all.
fn reply(run: &RunNetwork, query: &[u8]) -> Option<Vec<u8>> {
    let Some(place) = unknown_type(query) else { return reply_to_known_type(run, query) };
    // simple-dns cannot parse such a question, but its answer is that of any other type without records.
    let mut known = query.to_vec();
    known[place.clone()].copy_from_slice(&u16::from(TYPE::TXT).to_be_bytes());
    let mut reply = reply_to_known_type(run, &known)?;
    if let Some(repeated) = reply.get_mut(place.clone()) {
        repeated.copy_from_slice(&query[place]);
    }
    Some(reply)
}

/// Where the first question has its type, if simple-dns does not know that type.
fn unknown_type(query: &[u8]) -> Option<Range<usize>> {
    let mut place = HEADER;
    while let length @ 1.. = *query.get(place).filter(|&&length| length <= MAX_LABEL)? {
        place += 1 + usize::from(length);
    }
    let kind = u16::from_be_bytes(*query.get(place + 1..)?.first_chunk()?);
    QTYPE::try_from(kind).is_err().then_some(place + 1..place + 3)
}

fn reply_to_known_type(run: &RunNetwork, query: &[u8]) -> Option<Vec<u8>> {
    if header_buffer::has_flags(query, PacketFlag::RESPONSE).ok()? {
        return None;
    }
    let mut reply = Packet::new_reply(header_buffer::id(query).ok()?);
    // Go's resolver takes an empty answer without these flags for a lame referral.
    reply.set_flags(
        PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE,
    );
    *reply.rcode_mut() = match Packet::parse(query) {
        Ok(query) if query.opcode() != OPCODE::StandardQuery => RCODE::NotImplemented,
        Ok(query) if query.questions.len() == 1 => {
            reply.questions = query.questions;
            answer(run, &reply.questions[0], &mut reply.answers)
        }
        _ => RCODE::FormatError,
    };
    reply.build_bytes_vec_compressed().ok()
}

fn answer<'a>(run: &RunNetwork, question: &Question<'a>, answers: &mut Vec<ResourceRecord<'a>>) -> RCODE {
    // Programs look addresses up backwards unasked, and no policy line would help them.
    let Some(name) = name(question).filter(|name| !is_reverse(name)) else {
        return RCODE::NameError;
    };
    match run.stand_in(&name) {
        Ok(address) => {
            if question.qtype == TYPE::A.into() && question.qclass == CLASS::IN.into() {
                let data = RData::A(address.into());
                answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data));
            }
            RCODE::NoError
        }
        Err(problem) => {
            // apt asks for such a record of its mirror, and does without.
            if question.qtype != TYPE::SRV.into() || !name.as_str().starts_with("_http") {
                run.ledger.record(&name, problem);
            }
            RCODE::NameError
        }
    }
}

fn is_reverse(name: &Name) -> bool {
    [".in-addr.arpa", ".ip6.arpa"].iter().any(|zone| name.as_str().ends_with(zone))
}

fn name(question: &Question<'_>) -> Option<Name> {
    // On the wire a label may hold a dot, which would read as two labels.
    let labels =
        question.qname.as_bytes().map(|label| str::from_utf8(label).ok().filter(|l| !l.contains('.')));
    labels.collect::<Option<Vec<_>>>()?.join(".").parse().ok()
}
