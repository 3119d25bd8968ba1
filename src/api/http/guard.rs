//! What every request must pass before a handler sees it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;

use super::app::{App, AppState};
use super::connection::{AcceptedToken, Connection, CurrentConnection};
use super::error::HttpError;
use super::placement::Placement;
use super::query::CheckedQuery;
use super::route::RouteRules;
use super::site::Site;
use super::{body, credentials};
use crate::connections::Full;
use crate::engine::Caller;
use crate::error::Error;
use crate::store::Tokens;

/// What the headers of a request come to.
type Identified = Result<(AcceptedToken, Placement), HttpError>;

/// For all routes: finds the caller and waits for its turn. Keeps other sites' pages out, and replies out of caches.
pub async fn check_site(
    app: AppState,
    connection: CurrentConnection,
    mut request: Request,
    next: Next,
) -> Response {
    let pass = admit_in_turn(&app, &connection, request.headers_mut()).await;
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

/// Finds the caller, and waits for its turn.
pub async fn admit_in_turn(app: &App, connection: &Connection, headers: &mut HeaderMap) -> Identified {
    let pass = admit(app, connection, headers);
    if pass.is_err() {
        connection.unassign(app);
    }
    // Until a token's whole request is here, nothing is lost by closing its connection.
    connection.handle.set_idle(true);
    connection.share().take_turn().await;
    pass
}

pub fn check_hosts(site: &Site, headers: &HeaderMap, own: IpAddr) -> Result<(), Error> {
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

/// For one route: applies its rules. Unless it is public, this requires a token, and only then reads the body.
pub async fn check_route(
    State((app, rules)): State<(Arc<App>, Arc<RouteRules>)>,
    Extension(connection): CurrentConnection,
    Extension(identified): Extension<Identified>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    if rules.is_public {
        if !rules.ignores_query {
            CheckedQuery::read(request.uri(), &rules.query)?;
        }
        return Ok(next.run(request).await);
    }
    let (pass, placement) = identified?;
    let (mut head, mut body) = request.into_parts();
    let query = CheckedQuery::read(&head.uri, &rules.query)?;
    let mut caller = Caller::token(&pass.name);
    if rules.takes_pins {
        query.pin(&app.engine, &mut caller)?;
    }
    if !rules.needs_no_workspace {
        check_placement(&placement, &mut head, &query).await?;
    }

    let share = connection.share();
    // Held until the reply, since a call that waits keeps its arguments.
    let mut reservation = None;
    if !rules.streams_body {
        let (whole, reserved) = body::read_whole(&app, &share, body).await?;
        body = whole.into();
        reservation = reserved;
    }
    // The body may have been long in coming.
    if !pass.file.exists() {
        return Err(unknown_token());
    }
    head.extensions.insert(caller);
    head.extensions.insert(pass);
    head.extensions.insert(share);
    head.extensions.insert(placement);
    connection.handle.set_idle(false);
    let response = next.run(Request::from_parts(head, body)).await;
    // A stream of events starts before its call has.
    if reservation.is_some() && response.body().size_hint().exact().is_none() {
        let hold = move |frame| {
            let _held = &reservation;
            frame
        };
        return Ok(response.map(|body| Body::new(body.map_frame(hold))));
    }
    Ok(response)
}

/// Answers a request that no route takes. Without a token, it does not learn that.
pub fn no_route(Extension(identified): Extension<Identified>, status: StatusCode, why: &str) -> HttpError {
    identified.err().unwrap_or_else(|| HttpError::new(status, format!("{why}; see /openapi.json")))
}

async fn check_placement(
    placement: &Placement,
    head: &mut Parts,
    query: &CheckedQuery,
) -> Result<(), HttpError> {
    if matches!(placement, Placement::Direct) {
        return Ok(());
    }
    if query.get("caller").is_some() {
        placement.check_direct()?;
    }
    let path = RawPathParams::from_request_parts(head, &()).await;
    let path = path.map_err(|why| HttpError::new(why.status(), why.body_text()))?;
    let in_path = path.iter().find(|(name, _)| *name == "workspace").map(|(_, value)| value);
    placement.check_url(in_path.or(query.get("workspace")))
}

fn admit(app: &App, connection: &Connection, headers: &mut HeaderMap) -> Identified {
    let secret = credentials::secret(headers)?;
    credentials::remove(headers);
    let pass = identify(app, &secret)?;
    seat(app, connection, pass.clone())?;
    Ok((pass, Placement::take(headers, &secret)?))
}

/// Counts the connection as that of a token.
pub fn seat(app: &App, connection: &Connection, pass: AcceptedToken) -> Result<(), HttpError> {
    connection.assign(app, pass).map_err(|Full(max)| {
        HttpError::new(StatusCode::TOO_MANY_REQUESTS, format!("a token may have at most {max} connections"))
    })
}

fn identify(app: &App, secret: &str) -> Result<AcceptedToken, HttpError> {
    // Only the hash is looked up, so the time that this takes tells nothing of a real token.
    let file = app.engine.tokens().file_of(secret.as_bytes());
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
