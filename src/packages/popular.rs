//! The widely used packages, which are the only ones that an import installs on a guess.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use super::Requirement;

/// No module in the list has more dotted parts.
const MAX_PARTS: usize = 4;

fn words(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

/// Each module with its distribution.
fn python_modules() -> impl Iterator<Item = (&'static str, &'static str)> {
    words(include_str!("popular/pip.txt")).map(|word| word.split_once('=').unwrap_or((word, word)))
}

/// The distribution that supplies a dotted Python import, if it is a widely used one.
pub fn distribution(import: &str) -> Option<&'static str> {
    static BY_MODULE: LazyLock<HashMap<String, &str>> =
        LazyLock::new(|| python_modules().map(|(module, name)| (module.replace(':', "."), name)).collect());
    let ends = import.match_indices('.').map(|(at, _)| at).chain([import.len()]);
    ends.take(MAX_PARTS).filter_map(|end| BY_MODULE.get(&import[..end]).copied()).last()
}

/// The module that a Python distribution is imported as.
pub fn import_name(distribution: &Requirement) -> String {
    // It is asked for each preload of each call.
    static BY_DISTRIBUTION: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
        let mut modules = HashMap::new();
        for (module, name) in python_modules() {
            let name = super::requirement::canonical_distribution(name);
            modules.entry(name).or_insert(module.split(':').next().unwrap_or(module));
        }
        modules
    });
    let known = BY_DISTRIBUTION.get(&distribution.name);
    known.map_or_else(|| distribution.name.replace('-', "_"), |module| (*module).into())
}

pub fn is_on_npm(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| words(include_str!("popular/npm.txt")).collect());
    NAMES.contains(name)
        || name.split_once('/').is_some_and(|(scope, _)| NAMES.contains(&*format!("{scope}/*")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packages::Manager;

    #[test]
    fn every_entry_is_a_name_that_can_be_found_and_installed() {
        for (module, name) in python_modules() {
            assert_eq!(distribution(&module.replace(':', ".")), Some(name));
            Requirement::parse(Manager::Pip, name, None).unwrap();
        }
        for name in words(include_str!("popular/npm.txt")).map(|name| name.replace('*', "any")) {
            assert!(is_on_npm(&Requirement::parse(Manager::Npm, &name, None).unwrap().name));
        }
    }

    #[test]
    fn names_of_peoples_own_modules_are_left_out() {
        let own = "lib app utils util helpers config settings models main common core db database data api server \
            client src test tests tools constants schemas services solution parser logger datasets evaluate train";
        for name in own.split_whitespace() {
            assert_eq!((distribution(name), is_on_npm(name)), (None, false), "{name}");
        }
        assert!(!is_on_npm("@app/utils"));
    }

    #[test]
    fn a_distribution_is_imported_as_its_main_module() {
        let module = |name| import_name(&Requirement::parse(Manager::Pip, name, None).unwrap());
        let modules = ["matplotlib", "Pillow>=10", "ipython", "datasets", "some-other"].map(module);
        assert_eq!(modules, ["matplotlib", "PIL", "IPython", "datasets", "some_other"]);
    }
}
