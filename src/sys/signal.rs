//! A signal's arrival, known at once.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A flag that the handler of `signal` sets. tokio passes a signal on by way of whichever event loop sees it first,
/// so the one that waits for it may hear of later events sooner.
pub fn flag(signal: libc::c_int) -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    let raised = flag.clone();
    // SAFETY: the handler only stores to an atomic, which neither allocates, locks nor panics.
    unsafe { signal_hook_registry::register(signal, move || raised.store(true, Ordering::SeqCst)) }?;
    Ok(flag)
}
