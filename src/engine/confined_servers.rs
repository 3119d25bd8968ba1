//! Runs an upstream server in a sandbox.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::admission::{Admission, Caller, Grant};
use super::planner::Planner;
use super::run::{Run, Watch};
use super::upstream_tools::Confine;
use crate::blocking::blocking;
use crate::config::ServerProgram;
use crate::error::{Error, Result};
use crate::policy::Span;
use crate::protocol::Terms;
use crate::upstream::Pipes;

/// The references are weak, since the settings hold the servers.
pub fn confiner(planner: Weak<Planner>, admission: Weak<Admission>) -> Confine {
    Arc::new(move |server, policy, program| {
        let parts = planner.upgrade().zip(admission.upgrade());
        async move {
            let (planner, admission) = parts.ok_or_else(|| Error::new("the engine has stopped"))?;
            let settings = admission.settings();
            let own = Arc::new(blocking(move || settings.for_server(&policy)).await?);
            // A caller of its own, so that it shares no workspace with any run.
            let mut caller = Caller::myself();
            caller.name = format!("server-{}", &blake3::hash(server.as_bytes()).to_hex()[..16]);
            start(&planner, Grant::new(&own, &caller, &Terms::default())?, program).await
        }
        .boxed()
    })
}

async fn start(planner: &Planner, grant: Grant, program: ServerProgram) -> Result<Pipes> {
    let (spec, disk) = planner.plan(&grant, None).await?;
    let mut command = spec.command.clone();
    command.argv = program.argv.into_iter().map(OsString::from).collect();
    command.env.extend(program.env);
    if grant.policy.views().any(|view| Path::new(&program.cwd).starts_with(view.host)) {
        command.cwd = program.cwd.into();
    }
    let mut run = Run::start(&planner.host, &spec, None, false).await?;
    run.begin(disk, [2; 3])?;
    let [stdin, stdout, stderr] = run.execute(command, &grant.policy).await?;

    let tasks = &planner.host.tasks;
    let stop = tasks.closing.child_token();
    let (tell, ending) = oneshot::channel();
    let sandbox = Some((stop.clone().drop_guard(), ending));
    tasks.spawn(async move {
        let watch = Watch::new(&grant.policy, Span::seconds(u32::MAX.into()), &stop);
        let error = match run.finish(watch, &[]).await {
            Ok(ended) => ended.outcome(&grant.policy, "").error,
            Err(failure) => Some(Error::from(failure).message),
        };
        if let Some(error) = error {
            let _ = tell.send(error);
        }
        // Its packages were in use until now.
        drop(spec);
    });
    Ok(Pipes { stdin, stdout, stderr, sandbox })
}
