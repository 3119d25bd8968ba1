//! Links between pages, and the pages that code, comments and packaging name.

mod checkout {
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use crate::support::*;

    /// Each text file of the repository, with its text.
    fn files() -> Vec<(String, String)> {
        let mut git = Command::new("git");
        git.args(["ls-files", "--cached", "--others", "--exclude-standard"]).current_dir(places::source(""));
        let read = |path: &str| Some((path.to_owned(), fs::read_to_string(places::source(path)).ok()?));
        git.run().ok().lines().filter_map(read).collect()
    }

    /// The lines of a page that are outside its code blocks.
    fn prose(text: &str) -> impl Iterator<Item = &str> {
        text.split("\n```").step_by(2).flat_map(str::lines)
    }

    /// As GitHub makes it from a heading.
    fn anchor(heading: &str) -> String {
        let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        String::from_iter(heading.trim().to_lowercase().chars().filter(is_kept)).replace(' ', "-")
    }

    fn resolves(from: &Path, target: &str) -> bool {
        let (path, fragment) = target.split_once('#').unwrap_or((target, ""));
        let file = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) };
        if fragment.is_empty() {
            return file.exists();
        }
        let text = fs::read_to_string(file).unwrap_or_default();
        let mut headings = prose(&text).filter(|line| line.starts_with('#'));
        headings.any(|heading| anchor(heading.trim_start_matches('#')) == fragment)
    }

    #[test]
    fn every_link_resolves() {
        let mut count = 0;
        let mut broken = Vec::new();
        for (page, text) in files().iter().filter(|(path, _)| path.ends_with(".md")) {
            let links = prose(text).flat_map(|line| line.split("](").skip(1));
            for (target, _) in links.filter_map(|rest| rest.split_once(')')) {
                count += 1;
                if !target.contains("://") && !resolves(&places::source(page), target) {
                    broken.push(format!("{page}: {target}"));
                }
            }
        }
        assert!(count > 300, "only {count} links were found");
        assert!(broken.is_empty(), "{}", broken.join("\n"));
    }

    #[test]
    fn every_page_that_a_file_names_exists() {
        let is_in_path = |c: char| c.is_alphanumeric() || "/-_.#".contains(c);
        let mut broken = Vec::new();
        for (file, text) in files() {
            for word in text.split(|c| !is_in_path(c)).filter(|word| word.contains(".md")) {
                let path = word.trim_end_matches('.').trim_start_matches("/usr/share/doc/sandboxd/");
                if path.starts_with("docs/") && !resolves(&places::source("README.md"), path) {
                    broken.push(format!("{file}: {path}"));
                }
            }
        }
        assert!(broken.is_empty(), "{}", broken.join("\n"));
    }

    #[test]
    fn the_index_lists_every_page() {
        let index = fs::read_to_string(places::source("docs/README.md")).unwrap();
        let pages = crate::docs::pages();
        let in_manual = pages.iter().filter_map(|page| page.strip_prefix("docs/"));
        let unlisted = Vec::from_iter(in_manual.filter(|page| !index.contains(&format!("]({page})"))));
        assert_eq!(unlisted, ["README.md"]);
    }
}
