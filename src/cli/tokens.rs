//! `sandboxctl token`.

use super::args::{EngineChoice, Options, TokenAction};
use super::backend::Backend;
use super::local::EngineLifetime;
use super::output::{note, print, table};
use crate::error::{Context, Result};
use crate::protocol::{ControlReply, ControlRequest, TokenReply, TokenRequest, client_lines};

pub fn main(choice: &EngineChoice, action: TokenAction) -> Result<u8> {
    let as_json = matches!(action, TokenAction::List { json: true });
    let is_given =
        matches!(action, TokenAction::Create { stdin: true, .. } | TokenAction::Rotate { stdin: true, .. });
    let given = is_given.then(|| std::io::read_to_string(std::io::stdin()));
    let given = given.transpose().cannot(|| "read standard input")?;
    let request = match action {
        TokenAction::Create { name, .. } => TokenRequest::Create { name, given },
        TokenAction::Rotate { name, .. } => TokenRequest::Rotate { name, given },
        TokenAction::List { .. } => TokenRequest::List,
        TokenAction::Revoke { name, purge } => TokenRequest::Revoke { name, purge },
    };
    let mut backend = Backend::choose(choice, &Options::default(), EngineLifetime::Brief)?;
    let ControlReply::Tokens(reply) = backend.ask(ControlRequest::Tokens(request))? else {
        return Err(backend.lost());
    };
    match reply? {
        TokenReply::Created(_) if is_given => Ok(0),
        TokenReply::Created(token) => {
            print(format!("{token}\n"))?;
            // Standard error often goes to a log, so the lines do not repeat the token.
            let url = backend.status()?.http.unwrap_or_else(|| {
                note("no daemon serves HTTP here yet; start one with `sandboxd --http 127.0.0.1:8080`");
                "http://127.0.0.1:8080".into()
            });
            let lines = client_lines(&url, "$SANDBOXD_TOKEN");
            note(format_args!(
                "the token is shown only now; with it in SANDBOXD_TOKEN, use one of:\n{lines}"
            ));
            Ok(0)
        }
        TokenReply::Listed(tokens) if as_json => print(format!("{}\n", serde_json::json!(tokens))),
        TokenReply::Listed(tokens) => {
            let rows = tokens.into_iter().map(|token| vec![token.name, token.created]);
            let heading = vec!["NAME".into(), "CREATED".into()];
            print(table([heading].into_iter().chain(rows).collect()))
        }
        TokenReply::Revoked => Ok(0),
    }
}
