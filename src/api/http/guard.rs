//! What every request must pass before a handler sees it.

use std::net::IpAddr;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::app::{App, AppState};
use super::connection::{AcceptedToken, Connection, CurrentConnection};
use super::error::HttpError;
use super::site::Site;
use crate::api::mcp::lines::MAX_MESSAGE_BYTES;
use crate::connections::{Full, Reservation, SMALL_REQUEST, Share};
use crate::engine::Caller;
use crate::error::Error;
use crate::store::Tokens;

/// For all routes: finds the caller and waits for its turn. Keeps other sites' pages out, and replies out of caches.
pub async fn check_site(
    app: AppState,
    connection: CurrentConnection,
    mut request: Request,
    next: Next,
) -> Response {
    let pass = admit(&app, &connection, request.headers());
    if pass.is_err() {
        connection.unassign(&app);
    }
    // Until a token's whole request is here, nothing is lost by closing its connection.
    connection.handle.set_idle(true);
    connection.share().take_turn().await;
    request.extensions_mut().insert(pass);
    let mut response = match check_hosts(&app.site(), request.headers(), connection.own) {
        Ok(()) => next.run(request).await,
        Err(error) => HttpError(StatusCode::FORBIDDEN, error).into_response(),
    };
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn check_hosts(site: &Site, headers: &HeaderMap, own: IpAddr) -> Result<(), Error> {
    let is_ours = |name: &Authority| !name.as_str().contains('@') && site.answers_to(name.host(), own);
    let refuse = |header: &str| {
        Err(Error::new(format!("the {header} header does not name this server"))
            .hint("if it should, add the name to `allowed_hosts` under [http] in the config"))
    };
    let mut hosts = headers.get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()));
    if !matches!((hosts.next(), hosts.next()), (Some(Ok(host)), None) if is_ours(&host)) {
        return refuse("Host");
    }
    let mut origins = headers.get_all(header::ORIGIN).iter().map(|origin| Uri::try_from(origin.as_bytes()));
    if !origins.all(|origin| origin.is_ok_and(|origin| origin.authority().is_some_and(is_ours))) {
        return refuse("Origin");
    }
    Ok(())
}

/// For all but the public routes: requires a token, and only then reads the body.
pub async fn check_token(
    app: AppState,
    Extension(connection): CurrentConnection,
    Extension(pass): Extension<Result<AcceptedToken, HttpError>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let pass = pass?;
    let share = connection.share();
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::AUTHORIZATION);
    // Held until the reply, since a call that waits keeps its arguments.
    let (body, _reservation) = read_body(&app, &share, body).await?;
    // The body may have been long in coming.
    if !pass.file.exists() {
        return Err(unknown_token());
    }
    head.extensions.insert(Caller::token(&pass.name));
    head.extensions.insert(share);
    connection.handle.set_idle(false);
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

fn admit(app: &App, connection: &Connection, headers: &HeaderMap) -> Result<AcceptedToken, HttpError> {
    let pass = identify(app, headers)?;
    connection.assign(app, pass.clone()).map_err(|Full(max)| {
        HttpError::new(StatusCode::TOO_MANY_REQUESTS, format!("a token may have at most {max} connections"))
    })?;
    Ok(pass)
}

fn identify(app: &App, headers: &HeaderMap) -> Result<AcceptedToken, HttpError> {
    let words = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, secret)) = words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        let error = Error::new("this needs the header `Authorization: Bearer TOKEN`").hint(
            "the first token is in the state folder's `http-token`; `sandboxctl token create` makes more",
        );
        return Err(HttpError(StatusCode::UNAUTHORIZED, error));
    };
    // Only the hash is looked up, so the time that this takes tells nothing of a real token.
    let file = app.engine.tokens().file_of(secret.trim().as_bytes());
    match Tokens::read(&file) {
        Some(token) => Ok(AcceptedToken { name: token.name, file }),
        // A client that is told of a revocation forgets its token.
        None if file.exists() => {
            Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the token's record cannot be read"))
        }
        None => Err(unknown_token()),
    }
}

fn unknown_token() -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, "the token is unknown, or has been revoked")
}

async fn read_body(
    app: &App,
    share: &Share,
    mut body: Body,
) -> Result<(Bytes, Option<Reservation>), HttpError> {
    let too_large = || {
        HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over {} MiB", MAX_MESSAGE_BYTES >> 20),
        )
    };
    let announced = body.size_hint();
    if announced.lower() > MAX_MESSAGE_BYTES as u64 {
        return Err(too_large());
    }
    let time_limit = app.site().config.client_timeout;
    let too_slow =
        |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {time_limit} to arrive"));
    let mut deadline = Instant::now() + time_limit.0;
    let mut whole = Vec::new();
    let mut reservation = None;
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
        let frame = frame.map_err(|error| {
            HttpError::new(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))
        })?;
        let Some(piece) = frame.data_ref() else { continue };
        if whole.len() + piece.len() > MAX_MESSAGE_BYTES {
            return Err(too_large());
        }
        if whole.len() + piece.len() > SMALL_REQUEST && reservation.is_none() {
            let waiting_since = Instant::now();
            reservation =
                Some(share.reserve(announced.exact().map_or(MAX_MESSAGE_BYTES, |size| size as usize)).await);
            // That wait is not the client's doing.
            deadline += waiting_since.elapsed();
            whole.reserve_exact((announced.lower() as usize).saturating_sub(whole.len()));
        }
        whole.extend_from_slice(piece);
    }
    if let Some(reservation) = &mut reservation {
        reservation.shrink_to(whole.len());
    }
    Ok((whole.into(), reservation))
}
