//! Reads the arguments with which `execute_code` grades a program.

use serde::de::Error as _;

use super::arguments::scalar;
use crate::engine::{Case, Expected, MatchRule, Matcher};
use crate::error::{Error, Result};
use crate::json;

const MAX_CASES: usize = 10_000;

/// `None` if a checker decides.
pub fn read_comparison(
    exact: Option<bool>,
    tolerance: Option<String>,
    has_checker: bool,
) -> Result<Option<MatchRule>> {
    match (exact.unwrap_or(false), tolerance, has_checker) {
        (false, None, false) => Ok(Some(MatchRule::Trimmed)),
        (true, None, false) => Ok(Some(MatchRule::Exact)),
        (false, Some(text), false) => match text.trim().parse::<f64>() {
            Ok(tolerance) if tolerance.is_finite() && tolerance >= 0.0 => {
                Ok(Some(MatchRule::Tolerance(tolerance)))
            }
            _ => Err(Error::new("`tolerance` must be a number above 0, such as 1e-6")),
        },
        (false, None, true) => Ok(None),
        _ => Err(Error::new("give only one of `exact`, `tolerance` and `checker`")),
    }
}

/// `list` is JSON.
pub fn read_cases(list: &str, comparison: Option<MatchRule>) -> Result<Vec<Case>> {
    let items = json::first_items(list, MAX_CASES + 1);
    let items = items
        .map_err(|_| Error::new(r#"`cases` must be a list such as [{"stdin": "1 2", "expected": "3"}]"#))?;
    if items.len() > MAX_CASES {
        return Err(Error::new(format!("`cases` has over {MAX_CASES} items")));
    }
    let read = |(number, item)| {
        read_case(item, comparison).map_err(|why| Error::new(format!("case {number} of `cases`: {why}")))
    };
    (1..).zip(items).map(read).collect()
}

fn read_case(object: &str, comparison: Option<MatchRule>) -> Result<Case> {
    let mut stdin = None;
    let mut expected = None;
    let mut unknown = None;
    let read = json::for_each_member(object, |key, value| {
        match key.as_str() {
            "stdin" => stdin = Some(value),
            "expected" => expected = Some(value),
            _ => {
                unknown = Some(key);
                return Err(serde_json::Error::custom("an unknown key"));
            }
        }
        Ok(())
    });
    // A misspelt `expected` would let every output pass.
    if let Some(key) = unknown {
        return Err(Error::new(format!("unknown key `{key:.64}`; a case takes stdin and expected")));
    }
    read.map_err(|_| Error::new("it must be an object with `stdin` and `expected`"))?;
    let text =
        |name, value: Option<&str>| value.filter(|it| *it != "null").map(|it| scalar(name, it)).transpose();
    let expected = match (comparison, text("expected", expected)?) {
        (None, expected) => Expected::Checked(expected.unwrap_or_default()),
        (Some(comparison), Some(expected)) => Expected::Output(Matcher::new(comparison, &expected)),
        (Some(_), None) => Expected::Anything,
    };
    Ok(Case { stdin: text("stdin", stdin)?.unwrap_or_default(), expected })
}
