//! `sandboxctl session`, and the engine for `--session`.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use bytesize::ByteSize;
use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{SockaddrIn, connect};

use super::args::{EngineChoice, Options, SessionAction, SessionArgs};
use super::backend::Backend;
use super::connection::ControlConnection;
use super::local::EngineLifetime;
use super::output::{note, print, table};
use crate::error::{Context, Error, Result};
use crate::policy::Span;
use crate::protocol::{ControlReply, ControlRequest, SessionReply, SessionRequest, SessionSummary};

/// The engine for a command, which must be a daemon if it names a `session`.
pub fn backend_for(session: Option<&str>, choice: &EngineChoice, options: &Options) -> Result<Backend> {
    match session {
        Some(_) => daemon(choice, options),
        None => Backend::choose(choice, options, EngineLifetime::OneRun),
    }
}

fn daemon(choice: &EngineChoice, options: &Options) -> Result<Backend> {
    if choice.is_local() || options.need_local() {
        let error = Error::new(
            "a session needs a daemon, and these options ask for an engine that ends with this command",
        );
        return Err(
            error.hint("leave out --local, --config, --state-dir, --here, --mount and any policy file")
        );
    }
    Backend::daemon(choice, options)?.ok_or_else(|| {
        Error::new("a session needs a daemon, and none is running")
            .hint("start one with `sandboxd &`, or `systemctl --user start sandboxd` where it is installed, and wait for its `listening` line")
    })
}

pub fn main(
    choice: &EngineChoice,
    SessionArgs { action, workspace, policy, caller }: SessionArgs,
) -> Result<u8> {
    let mut backend = daemon(choice, &Options { workspace, policy, ..Options::default() })?;
    backend.act_for(caller);
    match action {
        SessionAction::List { json } => match ask(&mut backend, SessionRequest::List)?.1 {
            SessionReply::Listed(sessions) if json => print(format!("{}\n", serde_json::json!(sessions))),
            SessionReply::Listed(sessions) => print(list(sessions)),
            _ => Err(backend.lost()),
        },
        SessionAction::Close { name } => ask(&mut backend, SessionRequest::Close(name)).map(|_| 0),
        SessionAction::Publish { name, ports } => publish(&mut backend, &name, ports),
    }
}

fn ask(backend: &mut Backend, request: SessionRequest) -> Result<(ControlConnection, SessionReply)> {
    let mut connection = backend.open(ControlRequest::Session(request))?;
    let reply = receive(backend, &mut connection)?;
    Ok((connection, reply))
}

fn receive(backend: &mut Backend, connection: &mut ControlConnection) -> Result<SessionReply> {
    match connection.receive()? {
        Some(ControlReply::Session(reply)) => reply,
        _ => Err(backend.lost()),
    }
}

fn list(sessions: Vec<SessionSummary>) -> String {
    let heading = ["NAME", "WORKSPACE", "POLICY", "STARTED", "IDLE", "MEMORY"].map(String::from).into();
    let rows = sessions.into_iter().map(|session| {
        let idle = if session.busy { "busy".into() } else { Span::seconds(session.idle_seconds).to_string() };
        let memory = ByteSize(session.memory_bytes).to_string();
        vec![session.name, session.workspace, session.policy, session.started, idle, memory]
    });
    table([heading].into_iter().chain(rows).collect())
}

/// The port is ours and not the daemon's, so it is opened with our rights and closes when we end.
fn publish(backend: &mut Backend, name: &str, (host_port, port): (u16, u16)) -> Result<u8> {
    let (mut connection, mut reply) = ask(backend, SessionRequest::Reach(name.into()))?;
    let action = || format!("publish on 127.0.0.1:{host_port}");
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host_port)).cannot(action)?;
    let address = listener.local_addr().cannot(action)?;
    note(format_args!("sandboxctl: {address} reaches port {port} of session `{name}`; Ctrl-C stops that"));
    while let SessionReply::Reached { ticket } = reply {
        let mut sources =
            [connection.stream.as_fd(), listener.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let has_news = connection.has_line()
            || poll(&mut sources, PollTimeout::NONE)
                .map(|_| sources[0].any() == Some(true))
                .cannot(action)?;
        let mut outside = None;
        if !has_news {
            outside = Some(listener.accept().cannot(action)?.0);
            // A connection that has closed is noticed next.
            let _ = connection.send(&ticket);
        }
        reply = receive(backend, &mut connection)?;
        if let Some((outside, inside)) = outside.zip(connection.fds.pop()) {
            std::thread::spawn(move || forward(&outside, inside, port));
        }
    }
    note(format_args!("sandboxctl: session `{name}` has ended"));
    Ok(0)
}

/// `socket` was made inside the session, and stays in its network.
fn forward(outside: &TcpStream, socket: OwnedFd, port: u16) -> io::Result<()> {
    fcntl(&socket, F_SETFL(OFlag::empty()))?;
    connect(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)))
        .inspect_err(|errno| {
            note(format_args!("sandboxctl: cannot reach 127.0.0.1:{port} inside: {}", errno.desc()))
        })?;
    let inside = &TcpStream::from(socket);
    outside.set_nodelay(true).and(inside.set_nodelay(true))?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
        to.shutdown(how)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass(outside, inside));
        pass(inside, outside)
    })
}
