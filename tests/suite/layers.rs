//! Imports follow the table of layers in `docs/architecture.md`, and inside each folder they make no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

use crate::support::places;

/// A module's path from the crate's root, or a path as code writes it.
type Names = Vec<String>;

/// The names that one file uses.
#[derive(Default)]
struct File {
    /// What each `use` brings in, by the name that it gets.
    uses: BTreeMap<String, Names>,
    /// Every path that its own code needs. A re-export alone is not one.
    needs: Vec<Names>,
}

impl File {
    fn parse(code: &str) -> Self {
        let mut file = Self::default();
        file.visit_file(&syn::parse_file(code).unwrap());
        file
    }

    fn add_use(&mut self, prefix: &[String], tree: &syn::UseTree, is_private: bool) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (path, alias) = match tree {
            syn::UseTree::Path(path) => return self.add_use(&with(&path.ident), &path.tree, is_private),
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.add_use(prefix, item, is_private));
            }
            syn::UseTree::Name(name) if name.ident == "self" => (prefix.to_vec(), prefix.last().cloned()),
            syn::UseTree::Name(name) => (with(&name.ident), Some(name.ident.to_string())),
            syn::UseTree::Rename(name) => (with(&name.ident), Some(name.rename.to_string())),
            syn::UseTree::Glob(_) => (prefix.to_vec(), None),
        };
        if is_private {
            self.needs.push(path.clone());
        }
        self.uses.extend(alias.map(|alias| (alias, path)));
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree, matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.needs.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// Inline modules hold tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    /// A macro's arguments are not parsed, so the paths are picked out of their text.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let paths = words.filter(|word| word.starts_with("crate::") || word.starts_with("super::"));
        self.needs.extend(paths.map(|path| path.split("::").map(String::from).collect()));
    }
}

struct Source(BTreeMap<Names, File>);

impl Source {
    fn of(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let module = |path: &str| {
            let parts = path.trim_end_matches(".rs").split('/').filter(|part| !["mod", "lib"].contains(part));
            parts.map(String::from).collect::<Names>()
        };
        Self(files.into_iter().map(|(path, code)| (module(&path), File::parse(&code))).collect())
    }

    /// The module that defines what `path` names in `module`, past any re-export. `None` for another crate.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Names> {
        let Some((first, rest)) = path.split_first() else { return Some(module.to_vec()) };
        let child = [module, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(module, rest),
            "super" => self.resolve(module.split_last()?.1, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match self.0.get(module)?.uses.get(first) {
                Some(used) if self.is_ours(module, used) => self.resolve(module, &[used, rest].concat()),
                Some(_) => None,
                None => Some(module.to_vec()),
            },
        }
    }

    fn is_ours(&self, module: &[String], path: &[String]) -> bool {
        ["crate", "self", "super"].contains(&path[0].as_str())
            || self.0.contains_key(&[module, &path[..1]].concat())
    }

    /// Each file, with another whose items it uses.
    fn imports(&self) -> BTreeSet<(Names, Names)> {
        let mut imports = BTreeSet::new();
        for (module, file) in &self.0 {
            let used = file.needs.iter().filter_map(|path| self.resolve(module, path));
            imports.extend(used.filter(|used| used != module).map(|used| (module.clone(), used)));
        }
        imports
    }

    /// The imports that lie on a circle. Within a folder, each subfolder counts as one file.
    fn circles(&self) -> BTreeSet<String> {
        let mut edges = BTreeMap::<Names, BTreeMap<Names, String>>::new();
        for (from, to) in self.imports() {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let entry = |module: &Names| {
                module[..shared]
                    .iter()
                    .cloned()
                    .chain(module.get(shared).cloned().or(Some("mod".into())))
                    .collect::<Names>()
            };
            let words = format!("{} uses {}", from.join("::"), to.join("::"));
            edges.entry(entry(&from)).or_default().insert(entry(&to), words);
        }
        let reaches = |start: &Names, goal: &Names| {
            let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
            while let Some(next) = pending.pop() {
                pending.extend(
                    edges.get(next).into_iter().flat_map(BTreeMap::keys).filter(|to| seen.insert(*to)),
                );
            }
            seen.contains(goal)
        };
        let all =
            edges.iter().flat_map(|(from, targets)| targets.iter().map(move |(to, words)| (from, to, words)));
        all.filter(|(from, to, _)| reaches(to, from)).map(|(_, _, words)| words.clone()).collect()
    }
}

fn sample(files: &[(&str, &str)]) -> Source {
    Source::of(files.iter().map(|(path, code)| (path.to_string(), code.to_string())))
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::a::no;\nuse crate::{\n    b::{no, no},\n    c,\n};\n// crate::e::no\nuse std::e;
pub(super) fn f() { super::d::no(); g!(crate::g::no) }\nmod tests {\n    use crate::e::no;\n}";
    let others = ["lib.rs", "a.rs", "b.rs", "c.rs", "d.rs", "e.rs", "g.rs"].map(|path| (path, ""));
    let imports = sample(&[&others[..], &[("x.rs", code)]].concat()).imports();
    assert_eq!(Vec::from_iter(imports.iter().map(|(_, used)| used.join("::"))), ["a", "b", "c", "d", "g"]);
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let circles = |b| {
        let files =
            [("lib.rs", ""), ("f/mod.rs", "pub use a::A;"), ("f/a.rs", "use super::b::B;"), ("f/b.rs", b)];
        Vec::from_iter(sample(&files).circles())
    };
    assert_eq!(circles(""), [""; 0]);
    assert_eq!(circles("use super::A;"), ["f::a uses f::b", "f::b uses f::a"]);
}

mod checkout {
    use super::*;

    /// The library's files, each by its path from `src`, without those that hold only tests.
    fn files(folder: &Path) -> Vec<(String, String)> {
        let (top, mut found) = (places::source("src"), Vec::new());
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if ["bin", "tests"].iter().any(|name| path.file_stem().unwrap() == *name) {
                continue;
            } else if path.is_dir() {
                found.extend(files(&path));
            } else if path.extension().is_some_and(|ending| ending == "rs") {
                let name = path.strip_prefix(&top).unwrap().display().to_string();
                found.push((name, fs::read_to_string(path).unwrap()));
            }
        }
        found
    }

    fn source() -> Source {
        Source::of(files(&places::source("src")))
    }

    #[test]
    fn a_module_imports_only_those_after_it() {
        let page = fs::read_to_string(places::source("docs/architecture.md")).unwrap();
        let section = page.split("\n## ").find(|section| section.starts_with("Layers")).unwrap();
        let cells = section.lines().filter_map(|row| row.split('|').nth(1));
        let order = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
        let place =
            |module: &Names| order.iter().position(|each| module.first().is_some_and(|top| top == each));

        let source = source();
        let tops = BTreeSet::from_iter(source.0.keys().filter_map(|module| Some(module.first()?.as_str())));
        assert_eq!(tops, order.iter().copied().collect(), "the table lists every module");
        let upward = source.imports().into_iter().filter(|(from, to)| place(to) < place(from));
        let faults =
            Vec::from_iter(upward.map(|(from, to)| format!("{} uses {}", from.join("::"), to.join("::"))));
        assert!(faults.is_empty(), "against the layers of docs/architecture.md: {faults:#?}");
    }

    #[test]
    fn no_files_import_each_other_in_a_circle() {
        let circles = source().circles();
        assert!(circles.is_empty(), "{circles:#?}");
    }

    #[test]
    fn each_type_name_has_one_meaning() {
        let mut defined = BTreeMap::<String, Vec<String>>::new();
        // That file stands in for the HTTP types in a build without them.
        for (path, code) in
            files(&places::source("src")).into_iter().filter(|(path, _)| !path.ends_with("absent.rs"))
        {
            for item in syn::parse_file(&code).unwrap().items {
                let name = match item {
                    syn::Item::Struct(item) => item.ident,
                    syn::Item::Enum(item) => item.ident,
                    syn::Item::Trait(item) => item.ident,
                    _ => continue,
                };
                defined.entry(name.to_string()).or_default().push(path.clone());
            }
        }
        defined.retain(|_, paths| paths.len() > 1);
        assert!(defined.is_empty(), "{defined:#?}");
    }

    #[test]
    fn the_engine_names_no_language() {
        let names =
            ["python", "deno", "javascript", "typescript", "go", "golang", "pip", "npm", "uv", "bash"];
        let mut faults = BTreeSet::new();
        for (path, code) in files(&places::source("src/engine")) {
            let own = code.split("#[cfg(test)]").next().unwrap();
            let words = own.split(|c: char| !c.is_alphanumeric());
            // The verb is in many comments.
            let in_code = |word: &str| {
                own.lines().any(|line| !line.trim().starts_with("//") && line.contains(&format!("{word}_")))
            };
            let named = words.filter(|word| {
                names.contains(&word.to_lowercase().as_str()) && (*word != "go" || in_code(word))
            });
            faults.extend(named.map(|word| format!("{path} names {word}")));
        }
        assert!(faults.is_empty(), "{faults:#?}");
    }
}
