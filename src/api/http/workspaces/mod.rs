//! `/api/v1/workspaces`: a caller's workspaces, their files, and links to those.

mod conditions;
mod files;
mod links;
mod manage;
mod serve;
mod target;

use axum::http::Method;
use serde_json::{Value, json};

use super::openapi::schema;
use super::route::{HttpRoute, flag, object, text};
use crate::protocol::WorkspaceSummary;

const BYTES: &str = "application/octet-stream";
const FILE: &str = "/api/v1/workspaces/{workspace}/files/{*path}";

pub fn routes() -> Vec<HttpRoute> {
    let listed =
        json!({ "type": "object", "properties": { "workspaces": schema::<Vec<WorkspaceSummary>>() } });
    let read = |path, summary| {
        in_workspace(HttpRoute::new(Method::GET, path, summary, files::get))
            .parameter("query", "recursive", flag(false), "Lists all that is beneath a folder")
            .parameter("query", "cursor", text(), "The `next_cursor` of the page before")
            .gives(object())
    };
    let top = "List a workspace's top folder";
    vec![
        for_any_caller(HttpRoute::new(
            Method::GET,
            "/api/v1/workspaces",
            "List the caller's workspaces",
            manage::list,
        ))
        .gives(listed),
        in_workspace(HttpRoute::new(
            Method::DELETE,
            "/api/v1/workspaces/{workspace}",
            "End a workspace's sessions, and delete it",
            manage::delete,
        ))
        .gives(object()),
        in_workspace(HttpRoute::new(
            Method::POST,
            "/api/v1/workspaces/{workspace}/copy",
            "Copy a workspace, with its packages",
            manage::copy,
        ))
        .takes(schema::<manage::CopyRequest>())
        .gives(object()),
        read("/api/v1/workspaces/{workspace}/files", top),
        read("/api/v1/workspaces/{workspace}/files/", top),
        gives_file(with_path(read(FILE, "Download a file, or list a folder"))),
        with_path(in_workspace(HttpRoute::new(Method::PUT, FILE, "Upload a file", files::put)))
            .streams_body()
            .takes_as(BYTES, binary())
            .gives(object()),
        with_path(in_workspace(HttpRoute::new(
            Method::DELETE,
            FILE,
            "Delete a file or a folder",
            files::delete,
        )))
        .parameter("query", "recursive", flag(false), "Deletes a folder that is not empty")
        .gives(object()),
        in_workspace(HttpRoute::new(
            Method::POST,
            "/api/v1/workspaces/{workspace}/links",
            "Issue a link to one file, which needs no token",
            links::issue,
        ))
        .takes(schema::<links::LinkRequest>())
        .gives(schema::<links::IssuedLink>()),
        gives_file(HttpRoute::new(
            Method::GET,
            "/files/{*link}",
            "Download a file by its link",
            links::follow,
        ))
        .parameter("path", "link", text(), "The rest of the link's `url`")
        .public()
        .ignores_query(),
    ]
}

fn for_any_caller(route: HttpRoute) -> HttpRoute {
    route.parameter("query", "caller", text(), "For admins: the token or user whose workspaces are meant")
}

fn in_workspace(route: HttpRoute) -> HttpRoute {
    for_any_caller(route).parameter("path", "workspace", text(), "The workspace's name").parameter(
        "query",
        "policy",
        text(),
        "The policy whose limits apply, in place of the default",
    )
}

fn with_path(route: HttpRoute) -> HttpRoute {
    route.parameter("path", "path", text(), "From the top of the workspace")
}

fn gives_file(route: HttpRoute) -> HttpRoute {
    route
        .parameter("header", "Range", text(), "One range of bytes, such as `bytes=0-1023`")
        .gives_as("200", BYTES, binary())
        .gives_as("206", BYTES, binary())
        .gives_nothing("304")
}

fn binary() -> Value {
    json!({ "type": "string", "format": "binary" })
}
