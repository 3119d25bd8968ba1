//! Guards what a view holds: its secrets, and the files that the host would run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::host_path::HostView;
use super::scan::{self, Finding, Sought};
use crate::error::Result;
use crate::languages::Tree;
use crate::paths::{is_system_path, resolve};
use crate::policy::Policy;
use crate::policy::project::HostRun;
use crate::protocol::denials::Place;
use crate::sandbox::Access;

/// More new files than this are counted, and not named.
const MAX_NAMED: usize = 20;

/// What was found in a policy's views.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ViewGuards {
    /// Why a place is hidden or read-only, for wording denials.
    pub places: Vec<(PathBuf, Place)>,
    /// One for each folder of the project that a run can write.
    writable: Vec<HostRunFiles>,
}

/// What the host would run in a folder, as it was before the run.
#[derive(Debug, Clone, PartialEq)]
struct HostRunFiles {
    folder: PathBuf,
    rules: HostRun,
    /// With a symlink's target, since a run can replace a link.
    known: BTreeSet<(PathBuf, Option<PathBuf>)>,
}

impl ViewGuards {
    /// Keeps what needs it read-only, and returns the host paths to hide.
    pub(super) fn add(
        &mut self,
        tree: &mut Tree,
        views: &[HostView],
        policy: &Policy,
    ) -> Result<Vec<PathBuf>> {
        let project = policy.start_in.as_deref();
        let mut secrets = Vec::new();
        for view in views {
            let is_writable = view.access == Access::Write;
            let is_project = project == Some(&view.source);
            if !is_writable && !is_project {
                continue;
            }
            let is_in_project = project.is_some_and(|project| view.source.starts_with(project));
            let rules = (is_writable && is_in_project).then(|| HostRun::of(&view.source));
            let sought = Sought {
                repositories: is_writable,
                privileged: is_writable,
                host_run: rules.as_ref(),
                secrets: is_project,
            };
            let found = scan::scan(&view.source, &sought)?;
            scan::check(&view.source, &found)?;
            for (path, finding) in &found {
                let Some(real) =
                    path.canonicalize().ok().or(Some(path.clone()).filter(|it| !it.is_symlink()))
                else {
                    continue;
                };
                if !real.starts_with(&view.source) || real == view.source {
                    continue;
                }
                if *finding == Finding::Secret {
                    secrets.push((path.clone(), real));
                // An entry that is already there is one that the policy names outright.
                } else if !tree.contains_key(view.place(&real).as_os_str()) {
                    tree.insert(view.place(&real).into(), view.entry(&real, Access::Read));
                    self.places
                        .extend((*finding == Finding::HostRun).then(|| (view.place(path), Place::HostRun)));
                }
            }
            let known = run_by_host(found);
            self.writable.extend(rules.map(|rules| HostRunFiles {
                folder: view.source.clone(),
                rules,
                known,
            }));
        }

        secrets.retain(|(_, real)| {
            !policy.shown.iter().any(|shown| real.starts_with(shown))
                && !views.iter().any(|it| it.source == *real)
        });
        scan::check_hidden(
            secrets.len(),
            "`.env` files and keys",
            "name their folder with --hide or --show",
        )?;
        self.places.extend(secrets.iter().map(|(path, _)| (path.clone(), Place::Secret)));
        let mut hidden: Vec<PathBuf> = secrets.into_iter().map(|(_, real)| real).collect();
        hidden.extend(self.add_matches(views, policy)?);
        Ok(hidden)
    }

    /// What the patterns of `hide` match.
    fn add_matches(&mut self, views: &[HostView], policy: &Policy) -> Result<BTreeSet<PathBuf>> {
        let mut matched = BTreeSet::new();
        for pattern in policy.filesystem.hide.iter().filter_map(|hidden| hidden.pattern()) {
            let system = is_system_path(&pattern.start).then_some(&pattern.start);
            for root in views.iter().map(|view| &view.source).chain(system) {
                let real = scan::matches(root, &pattern)?.into_iter().map(|path| resolve(&path));
                // A run may have made the link, so it must not hide what lies elsewhere.
                matched.extend(real.filter(|path| path.starts_with(root) && !policy.shown.contains(path)));
            }
        }
        scan::check_hidden(matched.len(), "matches of `filesystem.hide`", "hide their folders instead")?;
        for path in &matched {
            let holders = views.iter().filter(|view| path.starts_with(&view.source));
            self.places.extend(holders.map(|view| (view.place(path), Place::Hidden)));
        }
        Ok(matched)
    }

    pub fn watches_project(&self) -> bool {
        !self.writable.is_empty()
    }

    /// Names what has been added since the last look, and that the host would run. Blocks.
    pub fn notice(&mut self, project: &Path) -> Option<String> {
        let mut names = Vec::new();
        for HostRunFiles { folder, rules, known } in &mut self.writable {
            let sought = Sought { repositories: true, host_run: Some(rules), ..Sought::default() };
            let now =
                scan::scan(folder, &sought).map_or_else(|_| [(folder.clone(), None)].into(), run_by_host);
            let new = now.difference(known).map(|(path, _)| path.strip_prefix(project).unwrap_or(path));
            names.extend(new.map(|path| format!("`{}`", path.to_string_lossy().escape_debug())));
            *known = now;
        }
        if names.len() > MAX_NAMED {
            let others = names.split_off(MAX_NAMED).len();
            names.push(format!("and {others} more"));
        }
        (!names.is_empty()).then(|| {
            format!(
                "the run created what tools on the host may run unasked, so check it: {}",
                names.join(", ")
            )
        })
    }
}

fn run_by_host(found: BTreeSet<(PathBuf, Finding)>) -> BTreeSet<(PathBuf, Option<PathBuf>)> {
    let runs =
        found.into_iter().filter(|(_, finding)| !matches!(finding, Finding::Secret | Finding::Privileged));
    runs.map(|(path, _)| (path.clone(), path.read_link().ok())).collect()
}
