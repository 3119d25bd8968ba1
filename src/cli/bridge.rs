//! `sandboxctl mcp`: MCP on standard input and output, for clients that cannot open a Unix socket.

mod messages;

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::args::{EngineChoice, Options};
use super::backend::Backend;
use super::clients::{self, ClientEntry, ConfigScope, McpClient};
use super::handover;
use super::output::print;
use super::streams::copy;
use crate::error::{Context, Error, Result};
use crate::protocol::Service;

pub fn main(mut backend: Backend, options: &Options) -> Result<u8> {
    if backend.socket().is_some()
        && let Some(policy) = &options.policy
    {
        check_offered(&mut backend, policy)?;
    }
    let connection = backend.connect(Service::Mcp)?;
    let file =
        |fd: &dyn AsFd| fd.as_fd().try_clone_to_owned().map(File::from).cannot(|| "connect the streams");
    let mut requests = file(&io::stdin())?;
    let mut replies = file(&io::stdout())?;
    let mut to_engine = file(&connection.stream)?;
    let from_engine = file(&connection.stream)?;
    let client_done = Arc::new(AtomicBool::new(false));

    let socket = connection.stream;
    let done = client_done.clone();
    std::thread::spawn(move || {
        copy(&mut requests, Some(&mut to_engine), None);
        done.store(true, Ordering::Relaxed);
        // The end of input alone still gets its replies. Once no one reads them, hanging up cancels the runs.
        let _ = socket.shutdown(Shutdown::Write);
        let _ = poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], PollTimeout::NONE);
        let _ = socket.shutdown(Shutdown::Both);
    });
    messages::relay_messages(from_engine, &mut replies);
    // A local engine that could not start has its own cause to give, whatever the client did.
    if client_done.load(Ordering::Relaxed) { backend.stop().map(|()| 0) } else { Err(backend.lost()) }
}

fn check_offered(daemon: &mut Backend, policy: &String) -> Result<()> {
    if daemon.status()?.policies.contains(policy) {
        return Ok(());
    }
    Err(Error::new(format!("the daemon does not offer you a policy named `{policy}`"))
        .hint("`sandboxctl status` lists those that it does"))
}

pub fn install(
    choice: &EngineChoice,
    options: &Options,
    client: McpClient,
    scope: ConfigScope,
) -> Result<u8> {
    // Better to hear of a wrong policy now than in the client's log.
    if let Some(policy) = &options.policy
        && let Some(mut daemon) = Backend::daemon(choice, options)?
    {
        check_offered(&mut daemon, policy)?;
    } else if options.need_local() || options.policy.is_some() {
        options.local_settings(choice.load_config()?)?;
    }
    let program = handover::sandboxctl_path()?;
    let args = [vec!["mcp".into()], choice.to_args(scope)?, options.to_args(scope)?].concat();
    let program = program.to_str().ok_or("it is not UTF-8").cannot(|| "write this program's path")?;
    // A project's file is shared, so there each machine finds its own copy on `PATH`.
    let program = if scope == ConfigScope::Project { "sandboxctl" } else { program };
    let entry = ClientEntry::command(client, program, &args, options.timeout.map(|timeout| timeout.0));
    let file = clients::install(client, scope, &entry)?;
    print(format!("added sandboxd to {}; restart the client to use it\n", file.display()))
}
