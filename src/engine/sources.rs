//! The files and packages of a script that runs as a streamed command.

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::unix::pipe::Sender;

use super::blueprint::Early;
use super::call::Call;
use super::outcome::{Denial, DenialKind, Outcome};
use super::pipes::feed;
use super::settings::Grant;
use super::{Core, denials};
use crate::error::{Context, Error};
use crate::packages::Needs;
use crate::runtime::{Kind, script};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sources {
    pub runtime: Option<Kind>,
    /// Packed, in base64. Only the sandbox unpacks them, once it is confined.
    files: String,
    /// As the scanner said it.
    needs: Option<Value>,
}

impl Sources {
    pub fn new<'a>(
        runtime: Option<Kind>,
        files: impl IntoIterator<Item = (&'a Path, &'a [u8])>,
        needs: Option<Value>,
    ) -> Self {
        Self { runtime, files: BASE64_STANDARD.encode(script::pack(files)), needs }
    }

    pub fn size(&self) -> usize {
        self.files.len()
    }

    /// All the files as one text, to be searched.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&BASE64_STANDARD.decode(&self.files).unwrap_or_default()).into()
    }

    /// Writes the files to a sandbox's request pipe, and closes that.
    pub async fn send(self, mut pipe: Sender) {
        if let Ok(files) = BASE64_STANDARD.decode(self.files) {
            feed(&mut pipe, &files).await;
        }
    }
}

/// What was done about a script's packages.
#[derive(Default)]
pub struct Supplies {
    installed: Vec<String>,
    /// They matter only if the script then fails.
    lacking: Vec<Denial>,
}

impl Supplies {
    pub fn add_to(self, mut outcome: Outcome) -> Outcome {
        outcome.denials.extend(self.lacking.into_iter().filter(|_| outcome.error.is_some()));
        Outcome { installed: self.installed, ..outcome }
    }
}

impl Core {
    /// Checks that the script's runtime is there, and installs what it needs if the policy allows that.
    pub async fn provide_for(
        self: &Arc<Self>,
        call: &Call<'_>,
        grant: &mut Grant,
        sources: Option<&Sources>,
    ) -> Result<Supplies, Early> {
        let Some((kind, needs)) = sources.and_then(|sources| Some((sources.runtime?, &sources.needs))) else {
            return Ok(Supplies::default());
        };
        self.runtimes(Some(kind)).await.get(kind)?;
        let Some(needs) = needs else { return Ok(Supplies::default()) };
        let needs = Needs::deserialize(needs).cannot(|| "read what the script needs")?;
        if !grant.policy.packages.install {
            let guesses = needs.guessed(kind.into(), |_| false).unwrap_or_default();
            let lacking = guesses
                .wanted
                .iter()
                .chain(guesses.unfamiliar.keys())
                .map(|wanted| denials::no_installs(&grant.policy.name, &wanted.name));
            return Ok(Supplies { installed: Vec::new(), lacking: lacking.collect() });
        }
        let providing = self.provide(call.caller, grant, kind.into(), &needs);
        let provided = call.cancel.run_until_cancelled(providing).await.ok_or_else(Call::cancelled)??;
        let denial = |failure: &Error| Denial {
            kind: DenialKind::Package,
            target: kind.to_string(),
            hint: failure.to_string().split_whitespace().collect::<Vec<_>>().join(" "),
        };
        let failures = provided.failures.iter().chain(provided.unfamiliar.iter().map(|(_, error)| error));
        Ok(Supplies { lacking: failures.map(denial).collect(), installed: provided.installed })
    }
}
