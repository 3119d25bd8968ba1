//! JSON from outside, kept as text.
//!
//! A `Value` takes some fifty times the memory of its text. Its parser also takes an object for a number, or for other
//! JSON, if the first key is one that serde_json reserves. So params and results stay text on their way through.

use std::fmt;
use std::sync::LazyLock;

use serde::de::{Deserializer as _, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Result, Value};
use tokio::sync::Semaphore;

/// Work on no more bytes than this takes less time than waking a thread does.
pub const MAX_INLINE: usize = 16 << 10;

/// Work on more bytes than this waits for one of [`HEAVY_TURNS`].
const MAX_LIGHT: usize = 1 << 20;

/// Leaves half of the cores to the engine and to other callers' runs.
static HEAVY_TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2)));

/// Runs `work`, whose time grows with `bytes`, where it does not hold up the engine's thread.
pub async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= MAX_INLINE {
        return work();
    }
    let turn = if bytes > MAX_LIGHT { HEAVY_TURNS.acquire().await.ok() } else { None };
    let work = move || {
        let _turn = turn;
        work()
    };
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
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

/// Calls `each` for the members of an object, in order.
pub fn for_each_member<'a>(
    text: &'a str,
    each: impl FnMut(String, &'a RawValue) -> Result<()>,
) -> Result<()> {
    struct Members<F>(F);
    impl<'a, F: FnMut(String, &'a RawValue) -> Result<()>> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> std::result::Result<(), A::Error> {
            while let Some((name, value)) = members.next_entry()? {
                self.0(name, value).map_err(A::Error::custom)?;
            }
            Ok(())
        }
    }
    let mut reader = Deserializer::from_str(text);
    reader.deserialize_map(Members(each))?;
    reader.end()
}

/// The first `most` items of a list.
pub fn first_items(text: &str, most: usize) -> Result<Vec<&RawValue>> {
    struct Items(usize);
    impl<'a> Visitor<'a> for Items {
        type Value = Vec<&'a RawValue>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> std::result::Result<Self::Value, A::Error> {
            let mut first = Vec::new();
            while let Some(item) = items.next_element()? {
                if first.len() < self.0 {
                    first.push(item);
                }
            }
            Ok(first)
        }
    }
    Deserializer::from_str(text).deserialize_seq(Items(most))
}

/// As `serde_json::from_str`, but every key is only a key.
pub fn to_value(text: &str) -> Result<Value> {
    // A key can also spell its characters as escapes.
    if !text.contains("$serde_json::private::") && !text.contains("\\u00") {
        return serde_json::from_str(text);
    }
    let (_, levels) = compact(serde_json::from_str(text)?)?;
    if levels > 127 {
        return Err(serde_json::Error::custom("recursion limit exceeded"));
    }
    build(text.trim_start())
}

fn build(text: &str) -> Result<Value> {
    if text.starts_with('[') {
        return first_items(text, usize::MAX)?.iter().map(|item| build(item.get())).collect();
    }
    if !text.starts_with('{') {
        return serde_json::from_str(text);
    }
    let mut object = Map::new();
    for_each_member(text, |name, value| {
        object.insert(name, build(value.get())?);
        Ok(())
    })?;
    Ok(object.into())
}

/// The text without white space, so on one line, and its levels of lists and objects.
/// Half a surrogate pair is an error, as it is to many parsers.
pub fn compact(value: &RawValue) -> Result<(String, usize)> {
    let text = value.get();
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
                while bytes[at] != b'"' {
                    if bytes[at] == b'\\' {
                        at += 1;
                        has_code_unit |= bytes[at] == b'u';
                    }
                    at += 1;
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
            let compacted = compact(serde_json::from_str(&spaced).unwrap()).unwrap();
            assert_eq!(compacted, (value.to_string(), depth(&value)));
        }
    }

    #[test]
    fn half_a_surrogate_pair_is_an_error() {
        let compacted = |text| compact(serde_json::from_str(text).unwrap());
        assert!(compacted(r#"["\ud83d\ude00"]"#).is_ok());
        assert!(compacted(r#"["\ud83d"]"#).is_err());
    }
}
