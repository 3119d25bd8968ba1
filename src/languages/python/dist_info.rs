//! Reads what an installed package's `.dist-info` folder says of its files.
//!
//! See "Recording installed projects" in the Python Packaging User Guide.

use std::path::{Component, Path, PathBuf};

use crate::languages::package_manager::InstallRecords;

pub struct DistInfo;

impl InstallRecords for DistInfo {
    fn list_in(&self, folder: &Path) -> Option<PathBuf> {
        (folder.extension()? == "dist-info").then(|| folder.join("RECORD"))
    }

    /// It is CSV, with a path, a hash and a size in each row.
    fn files_in(&self, list: &str) -> Vec<PathBuf> {
        let path = |row: &str| {
            let field = row.rsplitn(3, ',').last()?;
            let quoted = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            let path = PathBuf::from(quoted.map_or(field.into(), |text| text.replace("\"\"", "\"")));
            Some(path.components().filter(|part| *part != Component::CurDir).collect())
        };
        list.lines().filter_map(path).collect()
    }

    /// `a/b.py` for `a/__pycache__/b.cpython-311.pyc`.
    fn source_of(&self, file: &Path) -> Option<PathBuf> {
        let cache = file.parent().filter(|folder| folder.ends_with("__pycache__"))?;
        Some(cache.with_file_name(file.file_stem()?).with_extension("py"))
    }
}
