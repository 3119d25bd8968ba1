//! An engine on another thread of a command's own process. Nothing else here runs the engine's code.

use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;

use tokio::sync::mpsc;

use super::event_loop::block_on;
use crate::api::control;
use crate::config::Config;
use crate::engine::{Caller, Engine, Settings};
use crate::error::{Context, Error, Result};
use crate::policy::Policy;

/// What the daemon's engine has on its main thread.
const ENGINE_STACK: usize = 8 << 20;

/// How long a local engine will live, and so whether parking sandboxes pays.
#[derive(PartialEq)]
pub enum EngineLifetime {
    /// As `Brief`, and a sandbox is sure to be needed.
    OneRun,
    Brief,
    Long,
}

/// Stops when dropped.
pub struct LocalEngine {
    running: Option<(mpsc::UnboundedSender<UnixStream>, JoinHandle<Result<()>>)>,
}

impl LocalEngine {
    pub fn start(mut settings: Settings, lifetime: EngineLifetime) -> Result<Self> {
        tracing::debug!("running the engine in this process");
        control::raise_descriptor_limit()?;
        if lifetime != EngineLifetime::Long {
            settings.config.max_parked = Some(0);
            settings.config.is_brief = true;
        }
        let (connect, mut connections) = mpsc::unbounded_channel::<UnixStream>();
        let serve = async move {
            let engine = Engine::start(settings)?;
            while let Some(stream) = connections.recv().await {
                let stream =
                    stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
                let stream = stream.cannot(|| "reach the engine")?;
                tokio::spawn(control::serve(engine.clone(), Caller::myself(), stream));
            }
            engine.cancel_all();
            engine.shutdown().await;
            Ok(())
        };
        let thread = std::thread::Builder::new().stack_size(ENGINE_STACK).spawn(move || block_on(serve)?);
        let thread = thread.cannot(|| "start the engine's thread")?;
        Ok(Self { running: Some((connect, thread)) })
    }

    /// For one command under `policy`.
    pub fn with_only(config: Config, policy: Policy) -> Result<Self> {
        Self::start(Settings::with_only(config, policy)?, EngineLifetime::Brief)
    }

    /// If the engine could not start, the stream is found closed, and [`Self::stop`] has the cause.
    pub fn connect(&self) -> std::io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        if let Some((connect, _)) = &self.running {
            let _ = connect.send(theirs);
        }
        Ok(ours)
    }

    pub fn stop(&mut self) -> Result<()> {
        let Some((connect, thread)) = self.running.take() else { return Ok(()) };
        drop(connect);
        thread.join().unwrap_or_else(|_| Err(Error::new("the engine crashed")))
    }
}

impl Drop for LocalEngine {
    fn drop(&mut self) {
        // A failure to start has been reported by now.
        let _ = self.stop();
    }
}
