//! The widely used packages, which are the only ones that an import installs on a guess.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::languages::package_manager::{Requirement, listed_words};

/// No module in the list has more dotted parts.
const MAX_PARTS: usize = 4;

/// Each module with its distribution.
pub fn modules() -> impl Iterator<Item = (&'static str, &'static str)> {
    listed_words(include_str!("popular.txt")).map(|word| word.split_once('=').unwrap_or((word, word)))
}

/// PEP 503's spelling.
pub fn canonical(name: &str) -> String {
    let mut letters: Vec<char> =
        name.chars().map(|c| if "._".contains(c) { '-' } else { c.to_ascii_lowercase() }).collect();
    letters.dedup_by(|a, b| *a == '-' && *b == '-');
    letters.into_iter().collect()
}

/// The distribution that supplies a dotted import, if it is a widely used one.
pub fn distribution(import: &str) -> Option<&'static str> {
    static BY_MODULE: LazyLock<HashMap<String, &str>> =
        LazyLock::new(|| modules().map(|(module, name)| (module.replace(':', "."), name)).collect());
    let ends = import.match_indices('.').map(|(at, _)| at).chain([import.len()]);
    ends.take(MAX_PARTS).filter_map(|end| BY_MODULE.get(&import[..end]).copied()).last()
}

/// The module that a distribution is imported as.
pub fn import_name(distribution: &Requirement) -> String {
    // It is asked for each preload of each call.
    static BY_DISTRIBUTION: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
        let mut found = HashMap::new();
        for (module, name) in modules() {
            found.entry(canonical(name)).or_insert(module.split(':').next().unwrap_or(module));
        }
        found
    });
    let known = BY_DISTRIBUTION.get(&distribution.name);
    known.map_or_else(|| distribution.name.replace('-', "_"), |module| (*module).into())
}
