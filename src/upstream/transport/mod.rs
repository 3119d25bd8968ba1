//! The three ways to reach a server.

mod arguments;
mod results;
mod sse;
mod stdio;
mod streamable;
mod web;

pub use arguments::Arguments;
pub use results::{RESULT_KEYS, Results, pick};
pub use stdio::{LastWords, Pipes, start};
pub use web::Web;

/// The largest message that a server may send.
pub(super) const LARGEST: usize = 16 << 20;

/// What one connection carries past rmcp, as text.
#[derive(Clone)]
pub struct Bypass {
    pub arguments: Arguments,
    pub results: Results,
}

/// An error with its causes, which is where the libraries keep "connection refused".
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    use rmcp::ServiceError;
    use rmcp::transport::streamable_http_client::StreamableHttpError;

    match (error.downcast_ref(), error.downcast_ref::<StreamableHttpError<reqwest::Error>>()) {
        (Some(ServiceError::TransportSend(sending)), _) => return explain(&*sending.error),
        (Some(ServiceError::TransportClosed), _) => return "the connection closed".into(),
        (_, Some(StreamableHttpError::Client(inner))) => return explain(inner),
        _ => {}
    }
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
