//! JSON from outside, kept as text.
//!
//! A `Value` takes some fifty times the memory of its text. Its parser also takes an object for a number, or for other
//! JSON, if the first key is one that serde_json reserves, and a `RawValue` refuses such an object. So params and
//! results stay plain text on their way through.

use std::sync::LazyLock;

use serde::de::{Error as _, IgnoredAny};
use serde_json::{Deserializer, Error, Map, Result, Value};
use tokio::sync::Semaphore;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// Work on no more bytes than this takes less time than waking a thread does.
pub const MAX_INLINE: usize = 16 << 10;

/// Work on more bytes than this waits for one of [`HEAVY_TURNS`].
const MAX_LIGHT: usize = 1 << 20;

/// Leaves half of the cores to the engine and to other callers' runs.
static HEAVY_TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2)));

/// Runs `work`, whose time grows with `bytes`, where it does not hold up an event loop.
pub async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= MAX_INLINE {
        return work();
    }
    let turn = if bytes > MAX_LIGHT { HEAVY_TURNS.acquire().await.ok() } else { None };
    let work = move || {
        let _turn = turn;
        work()
    };
    crate::blocking::blocking(work).await
}

/// Levels of lists and objects.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// JSON text without the byte order mark that some clients put first.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The text without the white space around it, if it is JSON.
pub fn checked(text: &str) -> Result<&str> {
    serde_json::from_str::<IgnoredAny>(text).map(|_| text.trim_ascii())
}

/// Checks an object, and calls `each` with the name and the text of its members, in order.
pub fn for_each_member<'a>(text: &'a str, mut each: impl FnMut(String, &'a str) -> Result<()>) -> Result<()> {
    read_whole(text, |rest| take_parts(rest, ['{', '}'], |rest| each(take_name(rest)?, take_value(rest)?)))
}

/// The text of an object's member.
pub fn member<'a>(text: &'a str, name: &str) -> Result<Option<&'a str>> {
    nested_member(text, &[name])
}

/// The text at a `path` of members' names. It checks the whole object, in one pass.
pub fn nested_member<'a>(text: &'a str, path: &[&str]) -> Result<Option<&'a str>> {
    read_whole(text, |rest| take_object(rest, path))
}

/// `text` with `stand_in` in the place of `part`, which is a slice of it.
pub fn replace_part(text: &str, part: &str, stand_in: &str) -> String {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    [&text[..start], stand_in, &text[start + part.len()..]].concat()
}

/// Checks a list, and returns the text of its first `most` items.
pub fn first_items<'a>(text: &'a str, most: usize) -> Result<Vec<&'a str>> {
    let mut first = Vec::new();
    let take_item = |rest: &mut &'a str| {
        let item = take_value(rest)?;
        if first.len() < most {
            first.push(item);
        }
        Ok(())
    };
    read_whole(text, |rest| take_parts(rest, ['[', ']'], take_item))?;
    Ok(first)
}

/// An object of these members, whose values are JSON.
pub fn object(members: impl IntoIterator<Item = (String, String)>) -> String {
    let members = members.into_iter().map(|(name, value)| format!("{}:{value}", Value::from(name)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

fn read_whole<'a, T>(text: &'a str, take: impl FnOnce(&mut &'a str) -> Result<T>) -> Result<T> {
    let mut rest = text;
    let taken = take(&mut rest).and_then(|taken| match rest.trim_start_matches(SPACE) {
        "" => Ok(taken),
        _ => Err(Error::custom("trailing characters")),
    });
    // The parser's own error has its place in the whole text.
    taken.map_err(|error| checked(text).err().unwrap_or(error))
}

fn take_parts<'a>(
    rest: &mut &'a str,
    [open, close]: [char; 2],
    mut take_part: impl FnMut(&mut &'a str) -> Result<()>,
) -> Result<()> {
    if !take_mark(rest, open) {
        return Err(Error::custom(format!("it does not start with `{open}`")));
    }
    let mut is_first = true;
    while !take_mark(rest, close) {
        if !is_first && !take_mark(rest, ',') {
            return Err(Error::custom("expected `,`"));
        }
        take_part(rest)?;
        is_first = false;
    }
    Ok(())
}

/// Returns what the object has at `path`.
fn take_object<'a>(rest: &mut &'a str, path: &[&str]) -> Result<Option<&'a str>> {
    let mut found = None;
    take_parts(rest, ['{', '}'], |rest| {
        let is_on_path = take_name(rest)? == path[0];
        if is_on_path && path.len() > 1 && rest.trim_start_matches(SPACE).starts_with('{') {
            found = take_object(rest, &path[1..])?;
            return Ok(());
        }
        let value = take_value(rest)?;
        if is_on_path {
            found = (path.len() == 1).then_some(value);
        }
        Ok(())
    })?;
    Ok(found)
}

fn take_name(rest: &mut &str) -> Result<String> {
    let name = serde_json::from_str(take_value(rest)?)?;
    if take_mark(rest, ':') { Ok(name) } else { Err(Error::custom("expected `:`")) }
}

fn take_mark(rest: &mut &str, mark: char) -> bool {
    let after = rest.trim_start_matches(SPACE).strip_prefix(mark);
    *rest = after.unwrap_or(rest);
    after.is_some()
}

fn take_value<'a>(rest: &mut &'a str) -> Result<&'a str> {
    let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
    values.next().ok_or_else(|| Error::custom("expected a value"))??;
    let (value, after) = rest.split_at(values.byte_offset());
    *rest = after;
    Ok(value.trim_ascii_start())
}

/// As `serde_json::from_str`, but every key is only a key.
pub fn to_value(text: &str) -> Result<Value> {
    // A key can also spell its characters as escapes.
    if !text.contains("$serde_json::private::") && !text.contains("\\u00") {
        return serde_json::from_str(text);
    }
    let (_, levels) = compact(checked(text)?)?;
    if levels > 127 {
        return Err(Error::custom("recursion limit exceeded"));
    }
    build(text.trim_start())
}

fn build(text: &str) -> Result<Value> {
    if text.starts_with('[') {
        return first_items(text, usize::MAX)?.iter().map(|item| build(item)).collect();
    }
    if !text.starts_with('{') {
        return serde_json::from_str(text);
    }
    let mut object = Map::new();
    for_each_member(text, |name, value| {
        object.insert(name, build(value)?);
        Ok(())
    })?;
    Ok(object.into())
}

/// JSON that has been checked, without white space and so on one line; and its levels of lists and objects.
/// Half a surrogate pair is an error, as it is to many parsers.
pub fn compact(text: &str) -> Result<(String, usize)> {
    let bytes = text.as_bytes();
    let mut kept = String::with_capacity(text.len());
    let mut copied = 0;
    let mut level = 0;
    let mut levels = 0;
    let mut at = 0;
    while at < bytes.len() {
        match bytes[at] {
            b'[' | b'{' => {
                level += 1;
                levels = levels.max(level);
            }
            b']' | b'}' => level -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                kept.push_str(&text[copied..at]);
                copied = at + 1;
            }
            b'"' => {
                let start = at;
                let mut has_code_unit = false;
                at += 1;
                loop {
                    at += memchr::memchr2(b'"', b'\\', &bytes[at..]).expect("it has been checked");
                    if bytes[at] == b'"' {
                        break;
                    }
                    has_code_unit |= bytes[at + 1] == b'u';
                    at += 2;
                }
                if has_code_unit {
                    serde_json::from_str::<String>(&text[start..=at])?;
                }
            }
            _ => {}
        }
        at += 1;
    }
    kept.push_str(&text[copied..]);
    Ok((kept, levels))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn generated(random: &mut fastrand::Rng, levels: usize) -> Value {
        let words =
            ["$serde_json::private::Number", "$serde_json::private::RawValue", "1", " [\"\\", "\u{1}😀"];
        let word = words[random.usize(..words.len())];
        match random.u8(..if levels == 0 { 3 } else { 7 }) {
            0 => Value::Null,
            1 => random.i64(..).into(),
            2 => word.into(),
            3 | 4 => (0..random.u8(..3)).map(|_| generated(random, levels - 1)).collect(),
            _ => json!({ word: generated(random, levels - 1), "b": generated(random, levels - 1) }),
        }
    }

    #[test]
    fn any_value_comes_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let value = generated(&mut random, 4);
            let spaced = format!(" {value:#}");
            assert_eq!(to_value(&spaced).unwrap(), value);
            assert_eq!(to_value(&spaced.replace('$', "\\u0024")).unwrap(), value);
            let compacted = compact(&spaced).unwrap();
            assert_eq!(compacted, (value.to_string(), depth(&value)));
        }
    }

    #[test]
    fn a_nested_member_is_that_of_the_last_object_of_each_name() {
        for (text, expected) in [
            (r#"{"b": 1, "a": {"c": {"b": 2}, "b": [3] }}"#, Some("[3]")),
            (r#"{"a": {"b": 1}, "a": {"c": 2}}"#, None),
            (r#"{"a": {"b": 1}, "a": [{"b": 2}]}"#, None),
        ] {
            assert_eq!(nested_member(text, &["a", "b"]).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn half_a_surrogate_pair_is_an_error() {
        assert!(compact(r#"["\ud83d\ude00"]"#).is_ok());
        assert!(compact(r#"["\ud83d"]"#).is_err());
    }

    #[test]
    fn a_damaged_object_or_list_is_split_only_if_it_is_still_json() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let mut text = String::from(
                [r#"{"a": 1, "b": [{}], "c": "d"}"#, r#"[1, {"a": true}, "b"]"#][random.usize(..2)],
            );
            let at = random.usize(..text.len());
            text.replace_range(
                at..at + random.usize(..2),
                ["", ",", ":", "}", "]", "1", "\"", " ", "\u{c}"][random.usize(..9)],
            );
            let parsed = serde_json::from_str::<Value>(&text).unwrap_or_default();
            assert_eq!(member(&text, "a").is_ok(), parsed.is_object(), "{text}");
            assert_eq!(nested_member(&text, &["b", "c"]).is_ok(), parsed.is_object(), "{text}");
            assert_eq!(first_items(&text, 1).is_ok(), parsed.is_array(), "{text}");
        }
    }
}
