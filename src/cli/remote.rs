//! `sandboxctl mcp install --url`: the entry that points a client at a daemon's HTTP listener.

use std::net::IpAddr;

use hyper::Uri;

use super::args::EngineChoice;
use super::clients::{self, ClientEntry, ConfigScope, McpClient, TOKEN_VARIABLE};
use super::output::{note, print};
use crate::error::{Context, Error, Result};
use crate::store::{Tokens, read_token};

pub fn install(choice: &EngineChoice, client: McpClient, scope: ConfigScope, url: &str) -> Result<u8> {
    let (url, is_loopback) = endpoint(url)?;
    // A project's file is shared, so there the client reads the token from its own environment.
    let token = (scope == ConfigScope::User).then(|| token(choice, is_loopback)).transpose()?;
    let file = clients::install(client, scope, &ClientEntry::remote(client, &url, token.as_deref())?)?;
    if scope == ConfigScope::Project {
        note(format_args!("the file holds no token; start the client with one in {TOKEN_VARIABLE}"));
    }
    print(format!("added sandboxd to {}; restart the client to use it\n", file.display()))
}

/// The URL with `/mcp` if it had no path, and whether it is this machine's.
fn endpoint(text: &str) -> Result<(String, bool)> {
    let wrong = || Error::new(format!("`{text}` is not a URL such as https://sandbox.example/mcp"));
    let url: Uri = text.trim().parse().map_err(|_| wrong())?;
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err(wrong());
    };
    let host = authority.host();
    let is_loopback = host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    if scheme == "http" && !is_loopback {
        return Err(Error::new(format!("the token would reach {host} in the clear")).hint("use an https URL"));
    }
    let path = Some(url.path().trim_end_matches('/')).filter(|path| !path.is_empty()).unwrap_or("/mcp");
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok((format!("{scheme}://{authority}{path}{query}"), is_loopback))
}

/// The user's own first token is never offered to another machine.
fn token(choice: &EngineChoice, is_loopback: bool) -> Result<String> {
    let own = Tokens::new(choice.load_config()?.state_dir()?).first_file();
    let given = std::env::var(TOKEN_VARIABLE).ok().filter(|text| !text.is_empty());
    let first = || std::fs::read_to_string(&own).ok().filter(|text| is_loopback && !text.is_empty());
    let text = given.or_else(first).ok_or_else(|| {
        Error::new("the client needs a token").hint(format!(
            "put one in {TOKEN_VARIABLE}; `sandboxctl token create NAME` makes one, where the daemon runs"
        ))
    })?;
    read_token(&text).map(String::from).cannot(|| "use the token")
}
