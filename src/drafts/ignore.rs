//! Which paths git ignores, by the rules that it would see inside the draft.
//!
//! So a sandbox can keep a new file out of a listing. Such a file is not applied either.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::git::{GitSettings, Repository};
use super::layer::{Layer, Touched};
use super::patterns::IgnoreFile;
use super::tree::is_folder;
use crate::policy::project::read_start;

const MAX_RULES_FILE: u64 = 1 << 20;

pub struct IgnoreRules<'a> {
    layer: &'a Layer,
    repository: Option<&'a Repository>,
    /// Where the project is in its repository. The rules are for paths from the top of that.
    prefix: &'a Path,
    /// Those that apply to the last path, each with its folder. A later one wins.
    files: Vec<(PathBuf, IgnoreFile)>,
    tracked: OnceCell<BTreeSet<PathBuf>>,
}

impl<'a> IgnoreRules<'a> {
    pub fn new(layer: &'a Layer, repository: Option<&'a Repository>, settings: &GitSettings) -> Self {
        let prefix = repository.map_or(Path::new(""), |repository| &repository.prefix);
        let mut files = vec![(PathBuf::new(), IgnoreFile::parse(&settings.excludes))];
        if let Some(repository) = repository {
            let read = |file: PathBuf| IgnoreFile::parse(read_start(&file).as_bytes());
            files.push((PathBuf::new(), read(repository.common.join("info/exclude"))));
            for folder in Vec::from_iter(prefix.ancestors().skip(1)).into_iter().rev() {
                files.push((folder.into(), read(repository.top.join(folder).join(".gitignore"))));
            }
        }
        let mut rules = Self { layer, repository, prefix, files, tracked: OnceCell::new() };
        rules.enter(Path::new(""));
        rules
    }

    fn enter(&mut self, folder: &Path) {
        let file = folder.join(".gitignore");
        let text = self.layer.source_of(&file).read(&file, MAX_RULES_FILE).unwrap_or_default();
        self.files.push((self.prefix.join(folder), IgnoreFile::parse(&text)));
    }

    /// Whether a rule names it. Call it in the order of a walk.
    pub fn matches(&mut self, touched: &Touched) -> bool {
        let path = self.prefix.join(&touched.path);
        while self.files.pop_if(|(folder, _)| !path.starts_with(folder)).is_some() {}
        if self.files.last().map(|(folder, _)| &**folder) != path.parent() {
            self.enter(touched.path.parent().unwrap_or(Path::new("")));
        }
        let is_folder = is_folder(touched.draft.or(touched.host));
        let mut files = self.files.iter().rev().filter(|(_, file)| !file.is_empty());
        files.find_map(|(folder, file)| file.judge(path.strip_prefix(folder).ok()?, is_folder)) == Some(true)
    }

    /// Whether the host's index has it, or anything within it. No rule applies to those.
    pub fn is_tracked(&self, touched: &Touched) -> bool {
        let Some(repository) = self.repository.filter(|_| touched.host.is_some()) else { return false };
        let tracked =
            self.tracked.get_or_init(|| repository.tracked().unwrap_or_default().into_iter().collect());
        let path = self.prefix.join(&touched.path);
        tracked.range(path.clone()..).next().is_some_and(|next| next.starts_with(&path))
    }
}
