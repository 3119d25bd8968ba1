//! The dashboard's own files. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;

/// Trusted Types with no policy make every way of turning text into HTML or script throw.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($kind:literal: $($name:literal)*;)*) => {
        &[$($((concat!("/assets/", $name), $kind, include_str!(concat!("dashboard/", $name))),)*)*]
    };
}

/// Each one's path, type and content.
const PAGE: (&str, &str, &str) = ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html"));
const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "base.css" "pages.css";
    "text/javascript; charset=utf-8":
        "api.js" "ask.js" "charts.js" "codemirror/bundle.js" "dom.js" "drafts.js" "editor.js" "examples.js"
        "files.js" "format.js" "history.js" "json.js" "languages.js" "main.js" "overview.js" "pickers.js"
        "playground.js" "record.js" "reference.js" "result.js" "schema.js" "servers.js" "sessions.js" "status.js"
        "task.js" "value.js" "workspace.js";
};

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.iter().chain([&PAGE]).fold(Router::new(), |router, &(path, kind, content)| {
        let headers =
            [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "same-origin")];
        router.route(path, get((headers, content)))
    })
}
