//! Has the caller's own program judge an output, in a sandbox that the graded program never sees.

use tokio_util::sync::CancellationToken;

use super::program::{FinishedRun, Input, Program};
use crate::error::Error;
use crate::languages::{Tree, WORKSPACE};
use crate::policy::Size;
use crate::protocol::{Failure, Verdict};
use crate::sandbox::Entry;

/// Of the output that it judges.
pub const MAX_CHECKED: Size = Size(16 << 20);

/// Of what it prints.
const MAX_SAID: u64 = 4096;

/// The files that its arguments name: a case's input, the program's output, and the expected one.
pub fn arguments() -> Vec<String> {
    ["input", "output", "expected"].map(|name| format!("{WORKSPACE}/{name}")).into()
}

/// `Ok(None)` for a right output, and the checker's reason for a wrong one. Its own failure is no verdict.
pub async fn check(
    checker: &Program<'_>,
    contents: [&str; 3],
    cancel: &CancellationToken,
) -> Result<Option<String>, Failure> {
    let files = arguments().into_iter().zip(contents).map(|(path, text)| (path.into(), Entry::file(text)));
    let input = Input { files: Tree::from_iter(files), keep: [MAX_SAID; 2], ..Input::default() };
    let FinishedRun { mut outcome, .. } = checker.run(&input, cancel).await?;
    if outcome.outcome != Verdict::Ok {
        checker.report_packages(&mut outcome);
        let said = [outcome.error, outcome.stderr].map(Option::unwrap_or_default).join("\n");
        return Err(Error::new(format!("the checker failed: {}", said.trim_end())).into());
    }
    let said = outcome.stdout.unwrap_or_default();
    let said = said.trim();
    let (word, reason) = said.split_once(|c: char| !c.is_alphanumeric()).unwrap_or((said, ""));
    match &*word.to_lowercase() {
        "ok" => Ok(None),
        "wrong" => Ok(Some(reason.trim().into())),
        _ => Err(Error::new(format!(
            "the checker must print `ok` or `wrong` first, and printed `{said:.200}`"
        ))
        .into()),
    }
}
