//! The event loop that an engine runs on.

use crate::error::{Context, Result};

/// One thread: a call then wakes no other, which costs more than the work itself.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .cannot(|| "start the event loop")?;
    let done = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(done)
}
