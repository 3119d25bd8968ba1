//! Work that must end properly although its client has gone.

use tokio_util::sync::CancellationToken;

/// Starts `work` at once. hyper drops a handler whose client has gone; `work` is cancelled instead, so that its end is
/// recorded.
pub fn until_hang_up<F, W>(work: W) -> impl Future<Output = F::Output> + use<F, W>
where
    W: FnOnce(CancellationToken) -> F,
    F: Future<Output: Send> + Send + 'static,
{
    let gone = CancellationToken::new();
    let on_drop = gone.clone().drop_guard();
    let task = tokio::spawn(work(gone));
    async move {
        let _on_drop = on_drop;
        match task.await {
            Ok(done) => done,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}
