//! Cuts a result that is too large for a model, and saves what was cut.

use std::collections::BTreeMap;

use serde::Serialize;

use super::output::ToolOutput;
use crate::engine::{Caller, Engine};
use crate::json;
use crate::languages::WORKSPACE;
use crate::protocol::{Capture, Terms};

/// What the values of a cut result take together. Numbers cost a token for every two bytes, and Claude Code takes
/// 25,000 tokens.
const CUT_TO: usize = 28_000;

/// The members of a result object, in order, each as JSON.
struct Members(Vec<(String, String)>);

/// The value of one key, as it was before the cut.
struct Uncut {
    key: String,
    extension: &'static str,
    content: String,
    /// The policy's limit on output had already cut it.
    was_truncated: bool,
}

pub async fn cut(engine: &Engine, caller: &Caller, terms: &Terms, mut output: ToolOutput) -> ToolOutput {
    let object = std::mem::take(&mut output.object);
    let (mut members, uncut) = json::offload(object.len(), move || cut_object(&object)).await;

    let mut notes = Vec::from_iter(members.get::<String>("notice"));
    let mut files = Vec::new();
    let mut saved = BTreeMap::new();
    let mut places = Vec::new();
    for Uncut { key, extension, content, was_truncated } in uncut {
        let path = crate::engine::Files::result_path(&output.run_id, &format!("{key}.{extension}"));
        let how_much = if was_truncated { "all that was kept" } else { "all" };
        places.push(format!("{how_much} of `{key}` ({} bytes) is in {WORKSPACE}/{path}", content.len()));
        files.push((path.clone().into(), content.into()));
        saved.insert(key, path);
    }
    let saving = async { engine.files(caller, terms)?.save_results(files).await };
    notes.push(match saving.await {
        Ok(held_for) => {
            members.set("saved", &saved);
            let how = match held_for {
                None => "Pick what you need from it with code, or with read_file".into(),
                Some(time) => {
                    format!("Only read_file can see it, for {time}, since no workspace can keep it")
                }
            };
            format!("this result is too large for a model, so it was cut; {}. {how}", places.join(", and "))
        }
        Err(failure) => format!(
            "this result is too large for a model, so it was cut, and the rest is lost: {}",
            crate::error::Error::from(failure).message
        ),
    });
    members.set("notice", &notes.join("\n"));
    ToolOutput { object: json::object(members.0), ..output }
}

fn cut_object(object: &str) -> (Members, Vec<Uncut>) {
    let mut members = Members(Vec::new());
    let read = json::for_each_member(object, |key, value| {
        members.0.push((key, value.to_owned()));
        Ok(())
    });
    read.expect("we wrote it");
    let share = fair_share(members.0.iter().map(|(_, value)| value.len()).collect());
    let mut truncated: BTreeMap<String, u64> = members.get("truncated").unwrap_or_default();
    let mut all = Vec::new();
    for (key, value) in members.0.iter_mut().filter(|(_, value)| value.len() > share) {
        let earlier = truncated.get(key).copied().unwrap_or(0);
        let text = value.as_str();
        let string = serde_json::from_str::<String>(text).ok();
        let (extension, content, (short, left_out)) = match (key.as_str(), string) {
            ("logs", _) => {
                let log = serde_json::from_str::<Vec<String>>(text).expect("we wrote it").join("\n");
                let short =
                    head_and_tail(&log, earlier, share, |kept| encoded(&Vec::from_iter(kept.lines())));
                ("txt", log + "\n", short)
            }
            // Text in any case, so that no program takes a part of the value for the whole.
            ("result", string) => {
                ("json", text.to_owned(), head_and_tail(string.as_deref().unwrap_or(text), 0, share, encoded))
            }
            (_, Some(string)) => {
                let short = head_and_tail(&string, earlier, share, encoded);
                ("txt", string, short)
            }
            (_, None) => ("json", text.to_owned(), first_items(text, share)),
        };
        *value = short;
        truncated.insert(key.clone(), left_out);
        all.push(Uncut { key: key.clone(), extension, content, was_truncated: earlier > 0 });
    }
    members.set("truncated", &truncated);
    (members, all)
}

/// The size to cut the large values to, so that all of them fit and the small ones stay whole.
fn fair_share(mut sizes: Vec<usize>) -> usize {
    sizes.sort_unstable();
    let mut room = CUT_TO;
    for (place, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - place);
        if *size > share {
            return share;
        }
        room -= size;
    }
    CUT_TO
}

/// As much of `text` as `encode` fits in `max_bytes` bytes, and how many bytes that leaves out, `earlier` included.
fn head_and_tail(
    text: &str,
    earlier: u64,
    max_bytes: usize,
    encode: impl Fn(&str) -> String,
) -> (String, u64) {
    let mut limit = max_bytes.min(text.len());
    loop {
        limit = limit * 9 / 10;
        let (kept, left_out) = Capture::cut(text, earlier, limit as u64);
        let short = encode(&kept);
        if short.len() <= max_bytes {
            return (short, left_out);
        }
    }
}

fn first_items(list: &str, max_bytes: usize) -> (String, u64) {
    let mut items = json::first_items(list, max_bytes).unwrap_or_default();
    let mut size = 1;
    items.retain(|item| {
        size += item.len() + 1;
        size <= max_bytes
    });
    let short = format!("[{}]", items.join(","));
    let left_out = list.len() - short.len();
    (short, left_out as u64)
}

fn encoded(value: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("plain data")
}

impl Members {
    fn get<T: serde::de::DeserializeOwned>(&self, key: &str) -> Option<T> {
        let (_, value) = self.0.iter().find(|(name, _)| name == key)?;
        serde_json::from_str(value).ok()
    }

    fn set(&mut self, key: &str, value: &impl Serialize) {
        self.0.retain(|(name, _)| name != key);
        self.0.push((key.into(), encoded(value)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn any_result_is_cut_to_size_and_nothing_is_lost() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..40 {
            let mut text =
                || ["a", "\u{1}", "😀", "\"", "b\n"][random.usize(..5)].repeat(random.usize(1..20_000));
            let stdout = text();
            let error = text();
            let whole = json!({
                "success": false,
                "result": [text()],
                "logs": Vec::from_iter(text().lines()),
                "stdout": stdout,
                "error": error,
                "files": vec!["f"; 3000],
            });
            let (members, uncut) = cut_object(&whole.to_string());
            let short = json::object(members.0);
            assert!(short.len() < CUT_TO + 300, "{} bytes", short.len());
            let mut restored: Value = short.parse().unwrap();
            restored.as_object_mut().unwrap().remove("truncated");
            for Uncut { key, extension, content, .. } in uncut {
                restored[&key] = match (&*key, extension) {
                    ("logs", _) => content.lines().collect(),
                    (_, "json") => content.parse().unwrap(),
                    _ => content.into(),
                };
            }
            assert!(restored == whole);
        }
    }
}
