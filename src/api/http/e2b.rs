//! Takes the requests of E2B's SDKs ahead of our own routes. They have their own tokens and their own form of error.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::app::{App, AppState};
use super::body::read_whole;
use super::connection::{AcceptedToken, Connection, CurrentConnection};
use super::error::HttpError;
use super::guard;
use crate::api::e2b::{
    AdmittedRequest, E2bError, OwnerKey, SandboxAddress, Tunnel, is_lifecycle_path, serve_lifecycle,
};

/// If a browser shows such a reply after all, it has no script, and not the origin where the dashboard keeps a token.
const INERT: &str = "sandbox; default-src 'none'; frame-ancestors 'none'";

impl From<HttpError> for E2bError {
    fn from(HttpError(status, error): HttpError) -> Self {
        Self::new(status, error.to_string())
    }
}

pub async fn intercept(
    app: AppState,
    connection: CurrentConnection,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    let served = match SandboxAddress::of(&head) {
        Some(address) => Box::pin(to_sandbox(&app, &connection, &address, head, body)).await,
        None if is_lifecycle_path(head.uri.path()) => {
            Box::pin(to_lifecycle(&app, &connection, head, body)).await
        }
        None => return next.run(Request::from_parts(head, body)).await,
    };
    served.unwrap_or_else(|error| make_inert(error.into_response()))
}

async fn to_lifecycle(
    app: &Arc<App>,
    connection: &Connection,
    mut head: Parts,
    body: Body,
) -> Result<Response, E2bError> {
    let identified = guard::admit_in_turn(app, connection, &mut head.headers).await;
    check_hosts(app, connection, &head)?;
    let (AcceptedToken { name, file }, _) = identified?;
    let (body, _reservation) = read_whole(app, &connection.share(), body).await?;
    connection.handle.set_idle(false);
    serve_lifecycle(&app.engine, &app.sandboxes, &OwnerKey { name, file }, &head, &body).await.map(make_inert)
}

async fn to_sandbox(
    app: &Arc<App>,
    connection: &Connection,
    address: &SandboxAddress,
    head: Parts,
    body: Body,
) -> Result<Response, E2bError> {
    connection.handle.set_idle(true);
    connection.share().take_turn().await;
    if !address.has_own_origin() {
        check_hosts(app, connection, &head)?;
    }
    let admitted = AdmittedRequest::new(&app.sandboxes, address, &head);
    match admitted.as_ref().ok().and_then(|admitted| admitted.key.clone()) {
        Some(OwnerKey { name, file }) => guard::seat(app, connection, AcceptedToken { name, file })?,
        None => connection.unassign(app),
    }
    let admitted = admitted?;
    let mut response = if admitted.is_streamed() {
        connection.handle.set_idle(false);
        admitted.serve_streamed(head, body, app.site().config.client_timeout.0).await?
    } else {
        let (body, _reservation) = read_whole(app, &connection.share(), body).await?;
        connection.handle.set_idle(false);
        admitted.serve(&head, &body).await?
    };
    *connection.tunnel.lock() = response.extensions_mut().remove::<Tunnel>();
    Ok(if admitted.is_own_site() { response } else { make_inert(response) })
}

fn check_hosts(app: &App, connection: &Connection, head: &Parts) -> Result<(), HttpError> {
    guard::check_hosts(&app.site(), &head.headers, connection.own)
        .map_err(|error| HttpError(StatusCode::FORBIDDEN, error))
}

fn make_inert(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(INERT));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
