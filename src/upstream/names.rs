//! Identifiers for names that can be any text.

use std::collections::{HashMap, HashSet};

use heck::{ToLowerCamelCase, ToUpperCamelCase};

use super::text::clip;

/// Python's keywords, then the names that the generated files use themselves.
const PYTHON: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield \
    Any Literal NotRequired TYPE_CHECKING TypedDict Unpack annotations bool dict float int list model_dump self str \
    _Keywords _names _open _wrappers";

/// An `import()` would take a module that exports `then` for a promise, and call it.
const TYPESCRIPT: &str = "arguments await break case catch class const continue debugger default delete do else \
    enum eval export extends false finally for function if implements import in instanceof interface let new null \
    package private protected public return static super switch then this throw true try typeof undefined var void \
    while with yield callMcpTool then";

const MAX_NAME_BYTES: usize = 100;

/// What a tool is called in code.
pub struct ToolNames {
    /// The function, and the files' stem.
    pub python: String,
    pub typescript: String,
    /// With `Params` or `Result` after it, a type.
    pub class: String,
}

impl ToolNames {
    pub fn of_all<'a>(tools: impl Iterator<Item = &'a str>) -> Vec<Self> {
        // `index.ts` is the server's own file.
        let python = unique(tools.map(|name| if name == "index" { "index-" } else { name }), PYTHON);
        let recased = |recase: fn(&str) -> String| python.iter().map(|name| recase(name)).collect::<Vec<_>>();
        let camel = recased(str::to_lower_camel_case);
        let pascal = recased(str::to_upper_camel_case);
        let typescript = unique(camel.iter().map(String::as_str), TYPESCRIPT);
        // A server's package holds the functions and the classes side by side.
        let like_classes: Vec<&str> = python.iter().filter_map(|name| name.strip_suffix("Params")).collect();
        let class = unique(pascal.iter().map(String::as_str), &like_classes.join(" "));
        let all = python.into_iter().zip(typescript).zip(class);
        all.map(|((python, typescript), class)| Self { python, typescript, class }).collect()
    }
}

/// A different Python identifier for each name.
pub fn identifiers<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    unique(names, PYTHON)
}

/// Digits, and the letters that every version of both languages takes in a name and that Python's NFKC leaves alone.
fn is_kept(c: char) -> bool {
    let is_in_range = matches!(c,
        'À'..='\u{131}' | '\u{134}'..='\u{13e}' | '\u{141}'..='\u{148}' | '\u{14a}'..='ž' | '\u{1ea0}'..='\u{1ef9}'
        | '\u{388}'..='\u{3ce}' | '\u{400}'..='\u{481}' | '\u{5d0}'..='\u{5ea}' | '\u{621}'..='\u{64a}'
        | '\u{3041}'..='\u{3096}' | '\u{30a1}'..='\u{30fa}' | 'ー' | '\u{4e00}'..='\u{9fa5}' | '\u{ac00}'..='\u{d7a3}');
    c.is_ascii_alphanumeric() || is_in_range && c.is_alphabetic()
}

fn unique<'a>(names: impl Iterator<Item = &'a str>, reserved: &str) -> Vec<String> {
    let reserved: HashSet<&str> = reserved.split_whitespace().collect();
    let legal = |name: &str| {
        let plain: String = name.chars().map(|c| if is_kept(c) { c } else { '_' }).collect();
        let plain = clip(&plain, MAX_NAME_BYTES).to_owned();
        match plain.as_str() {
            // Python gives such names meanings of its own.
            "" => "x".into(),
            _ if plain.starts_with("__") => format!("x{plain}"),
            _ if plain.starts_with(|c: char| c.is_ascii_digit()) => format!("_{plain}"),
            word if reserved.contains(word) => plain + "_",
            _ => plain,
        }
    };
    let names: Vec<(&str, String)> = names.map(|name| (name, legal(name))).collect();
    // A name that needs no change keeps it, wherever it stands.
    let kept: HashSet<&str> =
        names.iter().filter(|(name, legal)| name == legal).map(|(name, _)| *name).collect();
    // Names in some scripts all come out alike, so each search goes on from where the last one ended.
    let mut taken = HashSet::new();
    let mut counts = HashMap::new();
    let choose = |(name, legal): &(&str, String)| {
        let counts = counts.entry(legal.clone()).or_insert(2..);
        let joint = if legal == "_" { "" } else { "_" };
        let mut choices =
            std::iter::once(legal.clone()).chain(counts.map(|count| format!("{legal}{joint}{count}")));
        let is_free = |choice: &String| {
            !reserved.contains(&**choice)
                && (choice == name || !kept.contains(&**choice))
                && taken.insert(choice.clone())
        };
        choices.find(is_free).expect("the choices never end")
    };
    names.iter().map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_gets_its_own_identifier() {
        let names = ["a-b", "a_b", "a.b", "class", "3d", "__init__", "", "../é", "查天气", "ﬁ😀"];
        assert_eq!(
            identifiers(names.into_iter()),
            ["a_b_2", "a_b", "a_b_3", "class_", "_3d", "x__init__", "x", "x___é", "查天气", "x__"]
        );
    }

    #[test]
    fn any_names_get_distinct_plain_identifiers() {
        use crate::property::{cases, joined};
        cases(300, |random| {
            let pieces = ["_", "-", "é", "a", "A", "2", "x", "Params", "class", "index", "then"];
            let tools: HashSet<String> = (0..30).map(|_| joined(random, &pieces, 3)).collect();
            let mut tools = Vec::from_iter(tools);
            tools.sort();
            let mut python = HashSet::new();
            let mut typescript = HashSet::new();
            for names in ToolNames::of_all(tools.iter().map(String::as_str)) {
                for name in [names.python, names.class + "Params"] {
                    assert!(!name.starts_with("__") && !["class", "index"].contains(&&*name), "{name}");
                    assert!(python.insert(name.clone()), "{name} twice for {tools:?}");
                }
                assert!(
                    !["class", "then"].contains(&&*names.typescript) && typescript.insert(names.typescript)
                );
            }
        });
    }
}
