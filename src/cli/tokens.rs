//! `sandboxctl token`.

use clap::Subcommand;

use super::args::{EngineChoice, Options};
use super::backend::{Backend, Stay};
use super::{note, print};
use crate::api::control::messages::{Answer, Wants};
use crate::api::control::tokens::{Order, Reply, client_lines};
use crate::error::{Context, Result};

#[derive(Subcommand)]
pub enum TokenAction {
    /// Make a token and print it, this once; its name is a caller with its own workspaces
    Create {
        name: String,
        /// Take the token from standard input, so that several daemons can share it
        #[arg(long)]
        stdin: bool,
    },
    /// List the tokens' names
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give a name a new secret and print it; the old one ends, and the data stays
    Rotate {
        name: String,
        /// Take the new secret from standard input
        #[arg(long)]
        stdin: bool,
    },
    /// End a token, its calls in progress and its sessions
    Revoke {
        name: String,
        /// Also delete its workspaces, skills and history, even if it was revoked earlier
        #[arg(long)]
        purge: bool,
    },
}

pub fn main(choice: &EngineChoice, action: TokenAction) -> Result<u8> {
    let as_json = matches!(action, TokenAction::List { json: true });
    let is_given =
        matches!(action, TokenAction::Create { stdin: true, .. } | TokenAction::Rotate { stdin: true, .. });
    let given = is_given.then(|| std::io::read_to_string(std::io::stdin()));
    let given = given.transpose().cannot(|| "read standard input")?;
    let order = match action {
        TokenAction::Create { name, .. } => Order::Create { name, given },
        TokenAction::Rotate { name, .. } => Order::Rotate { name, given },
        TokenAction::List { .. } => Order::List,
        TokenAction::Revoke { name, purge } => Order::Revoke { name, purge },
    };
    let mut backend = Backend::choose(choice, &Options::default(), Stay::Brief)?;
    let Answer::Tokens(reply) = backend.ask(Wants::Tokens(order))? else { return Err(backend.lost()) };
    match reply? {
        Reply::Created(_) if is_given => Ok(0),
        Reply::Created(token) => {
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
        Reply::Listed(tokens) if as_json => print(format!("{}\n", serde_json::json!(tokens))),
        Reply::Listed(tokens) => {
            let rows = tokens.into_iter().map(|token| vec![token.name, token.created]);
            let heading = vec!["NAME".into(), "CREATED".into()];
            print(super::reports::table([heading].into_iter().chain(rows).collect()))
        }
        Reply::Revoked => Ok(0),
    }
}
