//! Reads the values of the sandbox options.

use crate::policy::{EnvName, EnvValue, HiddenPath, Mount, Writes};

pub fn parse_mount(text: &str) -> Result<Mount, String> {
    let mut parts: Vec<&str> = text.split(':').collect();
    let mode = if parts.len() > 1 {
        parts.pop_if(|last| ["ro", "rw"].contains(&&*last.to_lowercase()))
    } else {
        None
    };
    let inside = match parts[..] {
        [_] => None,
        [_, inside] if inside.starts_with('/') => Some(inside.into()),
        _ => return Err("expected HOST, then optionally :INSIDE, which starts with /, and :ro or :rw".into()),
    };
    let writes =
        if mode.is_some_and(|mode| mode.eq_ignore_ascii_case("rw")) { Writes::Kept } else { Writes::Refused };
    Ok(Mount { host: std::path::absolute(parts[0]).map_err(|error| error.to_string())?, inside, writes })
}

/// Without a value, the variable is passed on from our own environment.
pub fn parse_variable(text: &str) -> Result<(EnvName, Option<EnvValue>), String> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    Ok((name.to_owned().try_into()?, value.map(str::parse).transpose()?))
}

/// A path from the current folder, or a pattern as a policy has it.
pub fn parse_hidden(text: &str) -> Result<HiddenPath, String> {
    if text.starts_with("**/") || (text.contains('*') && !text.contains('/')) {
        return text.to_owned().try_into();
    }
    let here = std::env::current_dir().map_err(|error| error.to_string())?;
    let text = if text.starts_with(['/', '~']) { text.into() } else { format!("./{text}") };
    crate::policy::anchored(&text, &here)?.try_into()
}
