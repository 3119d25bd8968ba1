//! Work that must end properly although its client has gone.

use tokio_util::sync::CancellationToken;

/// hyper drops a handler whose client has gone. `work` is cancelled instead, so that its end is recorded.
pub async fn until_hang_up<F>(work: impl FnOnce(CancellationToken) -> F) -> F::Output
where
    F: Future<Output: Send> + Send + 'static,
{
    let gone = CancellationToken::new();
    let _on_drop = gone.clone().drop_guard();
    match tokio::spawn(work(gone)).await {
        Ok(done) => done,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
