//! Puts a transport's error into words.

use rmcp::ServiceError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

/// An error with its causes, which is where the libraries keep "connection refused".
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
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
