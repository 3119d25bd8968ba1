//! What a runner says that a script lacks, and the packages that supply it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::languages::{Manager, Requirement};

const MAX_PACKAGES: usize = 64;

/// Further imports are left to fail when they run, since judging each takes the engine's time.
const MAX_IMPORTS: usize = 4096;

/// From inside a sandbox, so every part is checked.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Needs {
    imports: Vec<String>,
    /// Its block of metadata.
    script: Option<String>,
    /// The script changes its own search path, so an unfamiliar name may be its own module.
    only_known: bool,
}

/// The packages that a script's missing imports may stand for.
#[derive(Debug, Default)]
pub struct Guesses {
    pub wanted: Vec<Requirement>,
    /// Each with the name that it was imported by. Anyone may have published a package of such a name.
    pub unfamiliar: BTreeMap<Requirement, String>,
}

impl Needs {
    /// What the script declares.
    pub fn declared(&self, manager: Manager) -> Result<Vec<Requirement>> {
        let declared = manager.declared(self.script.as_deref().unwrap_or_default())?;
        bounded(declared.iter().map(|text| Requirement::parse(manager, text, None)).collect::<Result<_>>()?)
    }

    /// A guess at the package for each missing import. One that fits no package is left to fail when it runs.
    ///
    /// A package is wanted if it is widely used, if the import names its registry, or if it `is_trusted`.
    pub fn guessed(&self, manager: Manager, is_trusted: impl Fn(&Requirement) -> bool) -> Result<Guesses> {
        let mut guesses = Guesses::default();
        for import in self.imports.iter().take(MAX_IMPORTS) {
            let Some((name, is_sure)) = manager.package_of(import) else { continue };
            let Ok(package) = Requirement::parse(manager, name, None) else { continue };
            if is_sure || !self.only_known && is_trusted(&package) {
                guesses.wanted.push(package);
            } else if guesses.unfamiliar.len() < MAX_PACKAGES {
                guesses.unfamiliar.insert(package, name.into());
            }
        }
        Ok(Guesses { wanted: bounded(guesses.wanted)?, ..guesses })
    }
}

fn bounded(mut wanted: Vec<Requirement>) -> Result<Vec<Requirement>> {
    wanted.sort();
    wanted.dedup();
    if wanted.len() > MAX_PACKAGES {
        Err(Error::new(format!("the code asks for more than {MAX_PACKAGES} packages")))
    } else {
        Ok(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::languages::manager_named;

    fn names<'a>(packages: impl IntoIterator<Item = &'a Requirement>) -> Vec<String> {
        packages.into_iter().map(ToString::to_string).collect()
    }

    #[test]
    fn imports_become_distributions() {
        let imports = "matplotlib.figure.Figure yaml yamlx google.cloud.storage google.other _x lib.helper \
            datasets.load_dataset datasets.Mine";
        let guess = |only_known| {
            let needs =
                Needs { imports: imports.split(' ').map(String::from).collect(), script: None, only_known };
            needs.guessed(manager_named("pip").unwrap(), |package| package.name == "yamlx").unwrap()
        };
        let popular = ["datasets", "google-cloud-storage", "matplotlib", "pyyaml"];
        assert_eq!(names(&guess(false).wanted), [&popular[..], &["yamlx"]].concat());
        assert_eq!(names(guess(false).unfamiliar.keys()), ["datasets", "lib"]);
        assert_eq!(names(&guess(true).wanted), popular);
    }

    #[test]
    fn a_specifier_that_names_its_registry_is_no_guess() {
        let imports = "lodash @aws-sdk/client-s3 npm:rare npm:rarer@1 jsr:@std/path lib @app/utils";
        let needs = Needs { imports: imports.split(' ').map(String::from).collect(), ..Needs::default() };
        let guesses = needs.guessed(manager_named("npm").unwrap(), |_| false).unwrap();
        assert_eq!(
            names(&guesses.wanted),
            ["@aws-sdk/client-s3", "jsr:@std/path", "lodash", "rare", "rarer@1"]
        );
        assert_eq!(names(guesses.unfamiliar.keys()), ["@app/utils", "lib"]);
    }

    #[test]
    fn code_may_ask_for_sixty_four_packages() {
        let guess = |count| {
            let imports = (0..count).map(|n| format!("module{n}")).collect();
            Needs { imports, ..Needs::default() }.guessed(manager_named("pip").unwrap(), |_| true)
        };
        assert_eq!(guess(64).unwrap().wanted.len(), 64);
        assert_eq!(guess(65).unwrap_err().message, "the code asks for more than 64 packages");
    }
}
