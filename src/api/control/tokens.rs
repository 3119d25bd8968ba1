//! Manages tokens, for `sandboxctl token` and for the HTTP listener.

use std::time::Duration;

use crate::blocking::blocking;
use crate::engine::{Caller, Engine};
use crate::error::{Context, Error, Result};
use crate::protocol::{TokenReply, TokenRequest, TokenSummary};
use crate::store::{Token, entries, no_such_token, remove_tree};

/// How soon the HTTP listener of any engine ends a revoked token's calls and streams.
pub const RECHECK: Duration = Duration::from_millis(500);

pub async fn answer(engine: &Engine, caller: &Caller, request: TokenRequest) -> Result<TokenReply> {
    // Not other users who are admins: this also makes admins' tokens.
    if !caller.is_operator() {
        return Err(Error::new("only root and the daemon's own user may manage tokens")
            .hint("use `sudo sandboxctl token`"));
    }
    let engine = engine.clone();
    match request {
        TokenRequest::Create { name, given } => create(engine, name, given).await.map(TokenReply::Created),
        TokenRequest::Rotate { name, given } => rotate(engine, name, given).await.map(TokenReply::Created),
        TokenRequest::List => list(&engine).await.map(TokenReply::Listed),
        TokenRequest::Revoke { name, purge } => {
            revoke(engine, name, purge).await.map(|()| TokenReply::Revoked)
        }
    }
}

/// Returns the secret, which is a new one unless `given`.
pub async fn create(engine: Engine, name: String, given: Option<String>) -> Result<String> {
    blocking(move || engine.tokens().create(&name, given.as_deref(), || has_data(&engine, &name))).await
}

/// Returns the secret, which is a new one unless `given`.
pub async fn rotate(engine: Engine, name: String, given: Option<String>) -> Result<String> {
    blocking(move || engine.tokens().rotate(&name, given.as_deref(), || has_data(&engine, &name))).await
}

pub async fn list(engine: &Engine) -> Result<Vec<TokenSummary>> {
    let tokens = engine.tokens();
    let listed = blocking(move || tokens.list()).await?.into_iter();
    Ok(listed.map(|Token { name, created }| TokenSummary { name, created }).collect())
}

pub async fn revoke(engine: Engine, name: String, purge: bool) -> Result<()> {
    let tokens = engine.tokens();
    let revoked = name.clone();
    let had_token = blocking(move || tokens.revoke(&revoked)).await?;
    let caller = Caller::token(&name).name;
    if purge && had_token {
        // Until its connections are closed, a call that was waiting can still start, and leave a record.
        tokio::time::sleep(2 * RECHECK).await;
    }
    engine.end_caller(&caller).await;
    blocking(move || {
        let is_known = had_token || (purge && has_data(&engine, &name)?);
        if !is_known {
            return Err(no_such_token(&name));
        }
        if purge { engine.tokens().while_revoked(&name, || delete_data(&engine, &caller)) } else { Ok(()) }
    })
    .await
}

/// Whether whoever has the token `name` would find anything stored. Blocks.
fn has_data(engine: &Engine, name: &str) -> Result<bool> {
    let caller = Caller::token(name).name;
    Ok(!engine.workspace_store().names(&caller).is_empty()
        || entries(&engine.store().skills(&caller)).next().is_some()
        || engine.history_store().has_records_of(&caller)?)
}

/// Blocks.
fn delete_data(engine: &Engine, caller: &str) -> Result<()> {
    engine.workspace_store().remove_all(caller).map_err(|error| {
        error.hint("the token is revoked; once the workspace is free, repeat the command through the daemon that uses it")
    })?;
    let skills = engine.store().skills(caller);
    if skills.exists() {
        remove_tree(&skills).cannot(|| format!("remove {}", skills.display()))?;
    }
    if let Some(front) = engine.http() {
        (front.forget)(caller);
    }
    engine.history_store().forget(caller)
}
