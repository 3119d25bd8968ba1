//! Ranked search, by SQLite's FTS5: BM25 over stemmed words, with a name counting for more than a description.

use heck::ToSnakeCase;
use rusqlite::{Connection, params};

use super::text::clip;
use crate::error::{Context, Result};

const MAX_WORDS: usize = 24;

/// They are in most descriptions, and in most questions.
const FILLERS: [&str; 16] =
    ["a", "an", "and", "for", "from", "how", "i", "in", "is", "me", "my", "of", "on", "the", "to", "with"];

/// Something to be found.
pub struct SearchText {
    pub name: String,
    pub description: String,
    pub other: String,
}

pub struct Index {
    database: Connection,
    len: usize,
}

impl Index {
    pub fn new(texts: impl Iterator<Item = SearchText>) -> Result<Self> {
        let build = || {
            let mut database = Connection::open_in_memory()?;
            database.execute_batch(
                "CREATE VIRTUAL TABLE texts USING fts5(name, description, other, content='', tokenize='porter unicode61')",
            )?;
            let batch = database.transaction()?;
            let len = insert(&batch, 0, texts)?;
            batch.commit()?;
            Ok::<_, rusqlite::Error>(Self { database, len })
        };
        build().cannot(|| "index the tools")
    }

    /// The places of the best `max_hits` that `accept` takes. `extras` follow the index's own, for this search only.
    pub fn search(
        &mut self,
        query: &str,
        extras: Vec<SearchText>,
        max_hits: usize,
        accept: impl Fn(usize) -> bool,
    ) -> Result<Vec<usize>> {
        let query = split_unspaced(&words(clip(query, 1000)), false).to_lowercase();
        let terms = query
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty() && !FILLERS.contains(word));
        let terms: Vec<&str> = terms.take(MAX_WORDS).collect();
        if terms.is_empty() {
            return Ok((0..self.len + extras.len()).filter(|place| accept(*place)).take(max_hits).collect());
        }
        let search = || {
            let undone = self.database.transaction()?;
            insert(&undone, self.len, extras.into_iter())?;
            let mut ranked = undone
                .prepare("SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY bm25(texts, 5, 1, 0.5)")?;
            let mut find = |suffix: &str| -> rusqlite::Result<Vec<usize>> {
                let any: Vec<String> = terms.iter().map(|term| format!("\"{term}\"{suffix}")).collect();
                let places =
                    ranked.query_map([any.join(" OR ")], |row| Ok(row.get::<_, u32>(0)? as usize))?;
                places
                    .filter(|place| place.as_ref().map_or(true, |place| accept(*place)))
                    .take(max_hits)
                    .collect()
            };
            // Failing whole words, the starts of words.
            find("").and_then(|found| if found.is_empty() { find("*") } else { Ok(found) })
        };
        search().cannot(|| "search the tools")
    }
}

fn insert(
    database: &Connection,
    first: usize,
    texts: impl Iterator<Item = SearchText>,
) -> rusqlite::Result<usize> {
    let mut insert =
        database.prepare("INSERT INTO texts (rowid, name, description, other) VALUES (?, ?, ?, ?)")?;
    let mut count = 0;
    for text in texts {
        let row = (first + count) as u32;
        let [name, description, other] =
            [&words(&text.name), clip(&text.description, 4096), &words(&text.other)]
                .map(|text| split_unspaced(text, true));
        insert.execute(params![row, name, description, other])?;
        count += 1;
    }
    Ok(count)
}

/// Adds the parts of each camel-case word, so that "GitHub" is found as one word and "listIssues" as two.
fn words(text: &str) -> String {
    let mixed = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| word.chars().skip(1).any(char::is_uppercase));
    mixed.fold(text.to_owned(), |all, word| all + " " + &word.to_snake_case())
}

/// Chinese, Japanese and Thai put no spaces between words, and Korean none before a word's endings.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e01}'..='\u{e5b}' | '\u{3041}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}')
}

/// Makes a word of each two neighbouring characters of such text. The index also has each one by itself, for a
/// query of one.
fn split_unspaced(text: &str, with_singles: bool) -> String {
    let characters = Vec::from_iter(text.chars());
    let mut split = String::with_capacity(text.len());
    for run in characters.chunk_by(|one, next| is_unspaced(*one) == is_unspaced(*next)) {
        if !is_unspaced(run[0]) {
            split.extend(run);
            continue;
        }
        let singles = if with_singles || run.len() == 1 { run } else { &[] };
        for word in run.windows(2).chain(singles.windows(1)) {
            split.push(' ');
            split.extend(word);
        }
        split.push(' ');
    }
    split
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_has_24_words() {
        let text = SearchText { name: "needle".into(), description: String::new(), other: String::new() };
        let mut index = Index::new([text].into_iter()).unwrap();
        let mut find = |words: usize| {
            index.search(&("hay ".repeat(words - 1) + "needle"), Vec::new(), 1, |_| true).unwrap()
        };
        assert_eq!([find(24), find(25)], [vec![0], vec![]]);
    }
}
