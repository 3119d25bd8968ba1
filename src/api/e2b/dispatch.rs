//! A request that names a sandbox: checks it against that sandbox's own tokens, and hands it to a service.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use super::address::{ENVD_PORT, INTERPRETER_PORT, SandboxAddress, header_text};
use super::error::{E2bError, E2bResult, parse_query};
use super::sandbox::{E2bSandbox, OwnerKey, end_after};
use super::signature::{FileQuery, is_same_secret};
use super::table::SandboxTable;
use super::{connect, filesystem, interpreter, process, proxy, transfers, watch};

const PROCESSES: &str = "/process.Process/";
const FILESYSTEM: &str = "/filesystem.Filesystem/";

#[derive(Clone, Copy, PartialEq)]
enum SandboxService {
    Health,
    Transfers,
    StreamedInput,
    /// The other calls on processes and files.
    Calls,
    Contexts,
    Execute,
    /// The sandbox's own, on this port.
    Server(u16),
}

impl SandboxService {
    fn of(port: u16, path: &str) -> Self {
        match (port, path) {
            (ENVD_PORT | INTERPRETER_PORT, "/health") => Self::Health,
            (ENVD_PORT, "/files") => Self::Transfers,
            (ENVD_PORT, "/process.Process/StreamInput") => Self::StreamedInput,
            (ENVD_PORT, _) => Self::Calls,
            (INTERPRETER_PORT, _) if path.starts_with("/contexts") => Self::Contexts,
            (INTERPRETER_PORT, _) => Self::Execute,
            _ => Self::Server(port),
        }
    }
}

/// A request that its sandbox accepts.
pub struct AdmittedRequest {
    sandbox: Arc<E2bSandbox>,
    service: SandboxService,
    has_own_origin: bool,
    /// The key of the sandbox's owner, if the request has shown one of the sandbox's tokens.
    pub key: Option<OwnerKey>,
}

impl AdmittedRequest {
    pub fn new(table: &SandboxTable, address: &SandboxAddress, request: &Parts) -> E2bResult<Self> {
        let (sandbox, port) = match address {
            SandboxAddress::Host { id, port } | SandboxAddress::Headers { id, port } => {
                (table.get(id).ok_or_else(|| E2bError::no_sandbox(&table.why_absent(id)))?, *port)
            }
            SandboxAddress::Signature => (signer(table, request)?, ENVD_PORT),
        };
        let service = SandboxService::of(port, request.uri.path());
        let key = authorize(&sandbox, service, request)?;
        if sandbox.is_paused() {
            if !sandbox.options.resumes_at_request || service == SandboxService::Health {
                return Err(E2bError::no_sandbox("it is paused; connect to it to resume it"));
            }
            sandbox.resume(end_after(None)?);
        }
        Ok(Self { sandbox, service, has_own_origin: address.has_own_origin(), key })
    }

    /// Otherwise it takes [`Self::serve`], with the whole body.
    pub fn is_streamed(&self) -> bool {
        use SandboxService::{Health, Server, StreamedInput, Transfers};
        matches!(self.service, Health | Transfers | StreamedInput | Server(_))
    }

    /// Whether the reply is a page of the sandbox's on an origin of its own, where it may do as it likes.
    pub fn is_own_site(&self) -> bool {
        self.has_own_origin && matches!(self.service, SandboxService::Server(_))
    }

    /// `patience` is for each piece of an upload.
    pub async fn serve_streamed(&self, request: Parts, body: Body, patience: Duration) -> E2bResult {
        let sandbox = &*self.sandbox;
        match self.service {
            SandboxService::Transfers => transfers::serve(sandbox, &request, body, patience).await,
            SandboxService::StreamedInput => Ok(process::stream_input(sandbox, &request.headers, body).await),
            SandboxService::Server(port) => {
                proxy::pass_on(sandbox, port, self.has_own_origin, request, body).await
            }
            _ => Ok(StatusCode::NO_CONTENT.into_response()),
        }
    }

    pub async fn serve(&self, request: &Parts, body: &[u8]) -> E2bResult {
        let path = request.uri.path();
        if self.service != SandboxService::Calls {
            return interpreter::serve(&self.sandbox, request.method.as_str(), path, body).await;
        }
        if header_text(&request.headers, "content-type").is_some_and(|kind| !kind.contains("json")) {
            return Err(E2bError::not_supported("calls in any codec but JSON"));
        }
        match (path.strip_prefix(PROCESSES), path.strip_prefix(FILESYSTEM)) {
            (Some(method), _) => Ok(process::serve(&self.sandbox, method, &request.headers, body).await),
            (_, Some(method)) => self.call_on_files(method, request, body).await,
            _ => Err(E2bError::not_supported(format!("the route `{path:.64}` of a sandbox"))),
        }
    }

    async fn call_on_files(&self, method: &str, request: &Parts, body: &[u8]) -> E2bResult<Response> {
        let sandbox = &*self.sandbox;
        sandbox.check_user(connect::user(&request.headers).as_deref())?;
        Ok(match method {
            "WatchDir" => watch::follow(sandbox, &request.headers, body).await,
            "CreateWatcher" | "GetWatcherEvents" | "RemoveWatcher" => {
                connect::plain_reply(watch::poll(sandbox, method, body).await)
            }
            _ => connect::plain_reply(filesystem::call(sandbox, method, body).await),
        })
    }
}

/// The sandbox whose token signed the URL. A 404 has a balancer ask the next replica.
fn signer(table: &SandboxTable, request: &Parts) -> E2bResult<Arc<E2bSandbox>> {
    let query: FileQuery = parse_query(&request.uri)?;
    let has_signed =
        |sandbox: &Arc<E2bSandbox>| query.is_signed_with(&sandbox.tokens.lock().access, &request.method);
    table
        .all()
        .into_iter()
        .find(has_signed)
        .ok_or_else(|| E2bError::not_found("no live sandbox has signed this URL"))
}

fn authorize(sandbox: &E2bSandbox, service: SandboxService, request: &Parts) -> E2bResult<Option<OwnerKey>> {
    let tokens = sandbox.tokens.lock().clone();
    let shows =
        |name, real| header_text(&request.headers, name).is_some_and(|given| is_same_secret(given, real));
    let has_access = shows("x-access-token", &tokens.access);
    let is_proven = match service {
        _ if has_access => true,
        SandboxService::Contexts | SandboxService::Server(_) => {
            shows("e2b-traffic-access-token", &tokens.traffic)
        }
        SandboxService::Transfers => {
            let query: FileQuery = parse_query(&request.uri)?;
            query.is_signed_with(&tokens.access, &request.method)
                && query.check_expiration().map(|()| true)?
        }
        _ => false,
    };
    match service {
        _ if is_proven && tokens.key.file.exists() => Ok(Some(tokens.key)),
        SandboxService::Health => Ok(None),
        SandboxService::Server(_) if sandbox.options.is_public => Ok(None),
        _ if is_proven => {
            Err(E2bError::unauthorized("the sandbox's API key has been replaced; connect to it again"))
        }
        SandboxService::Server(_) => Err(E2bError::new(
            StatusCode::FORBIDDEN,
            "this sandbox's servers need its traffic access token, in `E2B-Traffic-Access-Token`",
        )),
        _ => Err(E2bError::unauthorized("this needs the sandbox's own access token, in `X-Access-Token`")),
    }
}
