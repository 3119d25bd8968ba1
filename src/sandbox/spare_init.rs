//! An init that is forked before its plan is known. It makes the network namespace while a local engine starts.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::child::{Child, spawn};
use super::confinement::Confinement;
use super::failure::{During, SetupFailure, Step};
use super::init::{self, Inheritance, Mounts, enter_all_but_mounts};
use super::plan::Plan;
use super::views::OpenViews;
use super::wire;
use crate::sys::fd;

pub struct SpareInit {
    child: Child,
    socket: OwnedFd,
}

impl SpareInit {
    /// `None` leaves it to the launch to report what is wrong.
    pub fn start() -> Option<Self> {
        let (socket, theirs) = wire::pair().ok()?;
        let child = spawn(None, |mapped| {
            nix::unistd::dup2_stdin(io::stdout()).expect("dup2");
            fd::close_in_child(socket.as_fd());
            become_init(theirs, mapped);
        });
        Some(Self { child: child.ok()?, socket })
    }

    /// Gives it what an init is otherwise forked with. `timer_and_pipes` are those of the launch request.
    pub fn take_over(
        self,
        plan: &Plan,
        control: &OwnedFd,
        timer_and_pipes: &[OwnedFd],
        views: Option<OpenViews>,
    ) -> Result<Child, SetupFailure> {
        let views = views.iter().flat_map(OpenViews::values);
        let fds: Vec<_> =
            [control].into_iter().chain(timer_and_pipes).chain(views).map(AsFd::as_fd).collect();
        wire::send(&self.socket, plan, &fds).during(Step::Fork).map(|()| self.child)
    }
}

fn become_init(socket: OwnedFd, mapped: OwnedFd) {
    let namespaces = Some(enter_all_but_mounts());
    let Ok(Some((plan, fds))) = wire::receive::<Plan>(socket) else { return };
    let mut fds = fds.into_iter();
    let Some((control, timer)) = fds.next().zip(fds.next()) else { return };
    let pipes = fds.by_ref().take(init::STREAMS).collect();
    let views = plan.host_id.map(|_| plan.binds().map(|(place, _)| place.as_os_str()).zip(fds).collect());
    let inherited = Inheritance {
        control: &control,
        mapped,
        timer,
        pipes,
        namespaces,
        mounts: Mounts::Host(views),
        confinement: &Confinement::new(&plan),
        template: None,
    };
    init::main(&plan, inherited);
}
