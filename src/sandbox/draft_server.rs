//! Holds the overlays of one draft, and hands out copies of their mounts.
//!
//! Two overlays on one upper layer would each cache what the other changes. So one process mounts it, in namespaces
//! of its own, and every sandbox of every engine gets that same file system. The process ends with its last client.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;

use nix::errno::Errno;
use nix::mount::MsFlags;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, bind, listen, socket};
use nix::unistd::{Gid, Uid, fchdir, getegid, geteuid, pipe2, read, setresgid, setresuid, write};
use serde::{Deserialize, Serialize};

use super::draft_client::{DraftLink, DraftReply, DraftRequest, socket_address};
use super::plan::{Access, Bind, Owner, USER_ID};
use super::views::{Views, map_ids};
use super::wire;
use crate::sys::mount::{self, NO_DEVICES, NO_SUID};
use crate::sys::{entry, fd, process};

const NAME: &CStr = c"sandboxd-draft";

entry::divert_main!(NAME, main);

/// What to mount.
#[derive(Serialize, Deserialize)]
pub struct DraftPlan {
    /// It holds the upper layers and work folders, and belongs to the payload's user.
    pub store: OsString,
    pub layers: Vec<DraftLayer>,
    /// The payload's uid and gid on the host, when we are root.
    pub host_id: Option<u32>,
    pub id: u64,
}

/// One overlay.
#[derive(Serialize, Deserialize)]
pub struct DraftLayer {
    /// The host's folder.
    pub lower: OsString,
    pub owner: Owner,
    /// Both are relative to the store.
    pub upper: String,
    pub work: String,
}

/// Starts a server at `path`, where nothing may exist. Blocks.
pub fn start_draft_server(path: &Path, plan: &DraftPlan) -> io::Result<DraftLink> {
    let listener = socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
    let (address, _folder) = socket_address(path)?;
    bind(listener.as_raw_fd(), &address)?;
    listen(&listener, Backlog::MAXCONN)?;
    let (ours, theirs) = wire::pair()?;
    wire::send(&ours, plan, &[listener.as_fd()])?;
    // It forks the server and exits, since the server may outlive us.
    start_again().stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    let link = DraftLink(ours);
    link.receive().map(|_| link)
}

fn main() -> ! {
    if let Err(error) = fork_server() {
        reply(io::stdin(), Err(error));
    }
    process::exit(0)
}

fn fork_server() -> io::Result<()> {
    fd::close_inherited()?;
    nix::unistd::setsid()?;
    SigSet::from(Signal::SIGPIPE).thread_set_mask()?;
    let (plan, mut fds) = wire::receive::<DraftPlan>(io::stdin())?.ok_or(Errno::EPIPE)?;
    let listener = fds.pop().ok_or(Errno::EBADF)?;
    if plan.host_id.is_some() {
        nix::unistd::setgroups(&[])?;
    }
    let opened = plan.host_id.map(|_| open_folders(&plan)).transpose()?;
    let (uid, gid) = plan.host_id.map_or((geteuid().as_raw(), getegid().as_raw()), |id| (id, id));
    let (mapped, tell_mapped) = pipe2(nix::fcntl::OFlag::O_CLOEXEC)?;
    let (pid, _) = process::fork(CloneFlags::CLONE_NEWUSER, None, || {
        fd::close_in_child(tell_mapped.as_fd());
        if read(&mapped, &mut [0]) == Ok(1) {
            let served = Overlays::mount(&plan, opened).and_then(|overlays| overlays.serve(listener));
            served.unwrap_or_else(|error| reply(io::stdin(), Err(error)));
        }
    })?;
    map_ids(pid, &[(USER_ID, uid)], &[(USER_ID, gid)])?;
    Ok(write(&tell_mapped, &[1]).map(drop)?)
}

/// The store, and then each lower layer.
fn open_folders(plan: &DraftPlan) -> io::Result<Vec<OwnedFd>> {
    let store =
        Bind { source: plan.store.clone(), access: Access::Write, owner: Owner::Payload, is_common: false };
    let lower = |layer: &DraftLayer| Bind {
        source: layer.lower.clone(),
        access: Access::Read,
        owner: layer.owner,
        is_common: false,
    };
    let mut views = Views::default();
    let binds = [store].into_iter().chain(plan.layers.iter().map(lower));
    binds.map(|bind| views.open_one(&bind, plan.host_id)).collect()
}

fn reply(client: impl AsFd, result: io::Result<(u64, Option<OwnedFd>)>) {
    let (message, view): (DraftReply, _) = match result {
        Ok((id, view)) => (Ok(id), view),
        Err(error) => (Err(error.raw_os_error().unwrap_or(libc::EIO)), None),
    };
    // A client that has left is noticed at the next poll.
    let _ = wire::send(client, &message, &Vec::from_iter(view.as_ref().map(AsFd::as_fd)));
}

/// Where an overlay is, from the server's current folder.
fn merged(number: usize) -> String {
    format!("merged{number}")
}

struct Overlays {
    id: u64,
    /// By the host's folder.
    mounts: Vec<(OsString, OwnedFd)>,
}

impl Overlays {
    fn mount(plan: &DraftPlan, opened: Option<Vec<OwnedFd>>) -> io::Result<Self> {
        unshare(CloneFlags::CLONE_NEWNS)?;
        let none = None::<&str>;
        nix::mount::mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
        // An overlay acts on its layers as whoever mounted it, which must not be the host's root.
        let (uid, gid) = (Uid::from_raw(USER_ID), Gid::from_raw(USER_ID));
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, uid)?;
        let mut folders = opened.map_or_else(|| open_folders(plan), Ok)?.into_iter();

        // A layer must be attached somewhere, and so must a mount that is to be copied.
        let top = mount::create(c"tmpfs", &[], NO_SUID | NO_DEVICES)?;
        mount::attach(top.as_fd(), File::open("/")?.as_fd())?;
        fchdir(&top)?;
        let attach = |tree: &OwnedFd, name: &str| {
            std::fs::create_dir(name)?;
            io::Result::Ok(mount::attach(tree.as_fd(), File::open(name)?.as_fd())?)
        };
        attach(&folders.next().ok_or(Errno::EBADF)?, "store")?;
        let mut mounts = Vec::new();
        for (number, (layer, folder)) in plan.layers.iter().zip(folders).enumerate() {
            let lower = format!("lower{number}");
            attach(&folder, &lower)?;
            let upper = format!("store/{}", layer.upper);
            let work = format!("store/{}", layer.work);
            // With these off, whatever the kernel's defaults, the upper layer holds whole files under their own names.
            let options = [
                (c"lowerdir", &*lower),
                (c"upperdir", &upper),
                (c"workdir", &work),
                (c"userxattr", ""),
                (c"index", "off"),
                (c"metacopy", "off"),
            ];
            let overlay = mount::create(c"overlay", &options, NO_SUID | NO_DEVICES)?;
            attach(&overlay, &merged(number))?;
            mounts.push((layer.lower.clone(), overlay));
        }
        Ok(Self { id: plan.id, mounts })
    }

    fn serve(&self, listener: OwnedFd) -> io::Result<()> {
        let listener = std::os::unix::net::UnixListener::from(listener);
        let mut clients = vec![io::stdin().as_fd().try_clone_to_owned()?];
        reply(&clients[0], Ok((self.id, None)));
        while !clients.is_empty() {
            let sources = clients.iter().map(AsFd::as_fd).chain([listener.as_fd()]);
            let mut polled = Vec::from_iter(sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
            match poll(&mut polled, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                other => other?,
            };
            let heard = Vec::from_iter(polled.iter().map(|fd| fd.any() != Some(false)));
            let mut heard = heard.into_iter();
            clients.retain(|client| heard.next() != Some(true) || self.answer(client));
            if heard.next() == Some(true) {
                clients.extend(listener.accept().map(|(client, _)| client.into()));
            }
        }
        Ok(())
    }

    /// False if the client has left.
    fn answer(&self, client: &OwnedFd) -> bool {
        let Ok(Some((request, _))) = wire::receive(client) else { return false };
        let view = match request {
            DraftRequest::Refresh => {
                // A remount drops the names that the kernel has cached, but for those in use.
                let flags = MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
                let none = None::<&str>;
                let remount = |number| nix::mount::mount(none, &*merged(number), none, flags, none);
                (0..self.mounts.len()).try_for_each(remount).map(|()| None)
            }
            DraftRequest::View(folder) => {
                let found = self.mounts.iter().find(|(lower, _)| *lower == folder).ok_or(Errno::ENOENT);
                found.and_then(|(_, overlay)| mount::clone_tree(overlay.as_fd())).map(Some)
            }
        };
        reply(client, view.map(|view| (self.id, view)).map_err(io::Error::from));
        true
    }
}
