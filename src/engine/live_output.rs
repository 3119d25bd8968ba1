//! Passes a run's output to its caller as it comes.

use std::fmt;
use std::sync::Arc;

/// One of a run's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    /// Standard output. An entry function's call has all that it prints here.
    Stdout,
    /// Standard error.
    Stderr,
}

type Listener = dyn Fn(Stream, &[u8]) + Send + Sync;

/// Where a call's output goes while it runs. By default that is nowhere.
#[derive(Clone, Default)]
pub struct LiveOutput(Option<Arc<Listener>>);

impl LiveOutput {
    /// `listener` gets each chunk on the engine's thread, so it must not block.
    pub fn to(listener: impl Fn(Stream, &[u8]) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub fn send(&self, stream: Stream, bytes: &[u8]) {
        if let Some(listener) = &self.0 {
            listener(stream, bytes);
        }
    }
}

impl fmt::Debug for LiveOutput {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("LiveOutput").field(&self.is_wanted()).finish()
    }
}
