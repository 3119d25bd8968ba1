//! Python's packages, which uv installs into a user site.

use std::ffi::OsString;

use serde::Deserialize;

use super::dist_info::DistInfo;
use super::popular;
use super::uv::Uv;
use crate::config::PackagesConfig;
use crate::error::{Context, Result};
use crate::languages::layout::{GUEST_DIR, HOME, Tree, Variables};
use crate::languages::package_manager::{
    InstallJob, InstallRecords, InstallerProgram, Mounting, PackageManager, add_commands, has_command,
    is_word, made_of,
};
use crate::languages::runner::bash;
use crate::languages::runtime::Runtime;
use crate::sandbox::{Access, Entry, Owner};

/// Namespaces, and the modules for upstream tools. Whoever owns such a name in a registry is not what was meant.
const NEVER_GUESSED: [&str; 5] = ["google", "azure", "runtime", "servers", "mcp_client_wrapper"];

/// uv would take a name with one of these endings for a file.
const ARCHIVES: [&str; 8] = [".whl", ".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".tar"];

pub struct Pip;

/// A PEP 723 block. Its other settings, such as an index, are ignored.
#[derive(Deserialize)]
struct ScriptBlock {
    #[serde(default)]
    dependencies: Vec<String>,
}

/// Within an environment. It is the user site, which Python reads by itself.
fn site_packages(runtime: &Runtime) -> String {
    let version: Vec<&str> = runtime.version.split('.').take(2).collect();
    format!("lib/python{}/site-packages", version.join("."))
}

impl PackageManager for Pip {
    fn name(&self) -> &'static str {
        "pip"
    }

    fn split(&self, text: &str) -> Option<(String, String)> {
        let (wanted, marker) = match text.split_once(';') {
            Some((wanted, marker)) => (wanted, Some(marker.trim())),
            None => (text, None),
        };
        let name_end = wanted.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
        let (name, rest) = wanted.split_at(name_end.unwrap_or(wanted.len()));
        // Without its space, `==1 2` would name another version.
        let words: Vec<&str> = rest.split(' ').filter(|word| !word.is_empty()).collect();
        let is_inner = |c: char| c.is_ascii_alphanumeric() || c == '.';
        if words.windows(2).any(|pair| pair[0].ends_with(is_inner) && pair[1].starts_with(is_inner)) {
            return None;
        }
        let rest = words.concat();
        let (extras, versions) = match rest.strip_prefix('[') {
            Some(rest) => rest.split_once(']')?,
            None => ("", &*rest),
        };
        let is_version =
            |each: &str| each.starts_with(['=', '<', '>', '~', '!']) && made_of(each, "=<>~!.*+-");
        let whole = format!("{name}{rest}").to_lowercase();
        let fits = is_word(name, "._-")
            && made_of(extras, ",._-")
            && (versions.is_empty() || versions.split(',').all(is_version))
            && !ARCHIVES.iter().any(|ending| whole.ends_with(ending))
            && marker.is_none_or(|marker| made_of(marker, " _.<>=!~'\"()-"));
        fits.then(|| {
            (self.canonical(name), marker.map_or(rest.clone(), |marker| format!("{rest}; {marker}")))
        })
    }

    fn version_separator(&self, version: &str) -> &'static str {
        if version.starts_with(['=', '<', '>', '~', '!']) { "" } else { "==" }
    }

    fn canonical(&self, name: &str) -> String {
        popular::canonical(name)
    }

    fn package_of<'a>(&self, import: &'a str) -> Option<(&'a str, bool)> {
        let top = import.split('.').next()?;
        if crate::upstream::OWN_MODULES.contains(&top) {
            return None;
        }
        match popular::distribution(import) {
            Some(name) => Some((name, true)),
            None if NEVER_GUESSED.contains(&top) => None,
            None => Some((top, false)),
        }
    }

    fn declared(&self, block: &str) -> Result<Vec<String>> {
        let block: ScriptBlock = toml::from_str(block).cannot(|| "read the `# /// script` block")?;
        Ok(block.dependencies)
    }

    fn how_to_declare(&self, _: &str) -> String {
        "declare it in a `# /// script` block".into()
    }

    fn missing_module_prefixes(&self) -> &'static [&'static str] {
        // `python -m` does not quote the name.
        &["No module named "]
    }

    fn is_run_by(&self, code: &str) -> bool {
        has_command(code, &["pip", "pip3"], &["install"]) && !code.contains("--no-index")
    }

    fn installs_during_runs(&self) -> bool {
        true
    }

    fn add_stand_ins(&self, installs: bool, tree: &mut Tree, env: &mut Variables) {
        add_commands(&["pip", "pip3"], "pip_command.py", tree);
        if installs {
            add_commands(&["uv"], "pip_command.py", tree);
            // The commands of a project that was installed from the disk.
            env.entry("PATH".into()).and_modify(|path| *path += &format!(":{HOME}/.local/bin"));
        } else {
            // Nothing stands in for `python -m pip` there, which would try for half a minute.
            env.entry("PIP_RETRIES".into()).or_insert_with(|| "0".into());
        }
    }

    fn watch_imports(&self, _: &mut Tree, env: &mut Variables) {
        // It comes first, so that its `sitecustomize` is the one that Python finds.
        let mut path = format!("{GUEST_DIR}/site");
        path.extend(env.get("PYTHONPATH").filter(|rest| !rest.is_empty()).map(|rest| format!(":{rest}")));
        env.insert("PYTHONPATH".into(), path);
    }

    fn mirror_settings<'a>(
        &self,
        config: &'a PackagesConfig,
    ) -> Vec<(&'a Option<String>, &'static [&'static str])> {
        vec![(&config.pip_index, &["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"])]
    }

    fn sample(&self) -> Option<&'static str> {
        Some("six")
    }

    fn installer(&self) -> Option<&'static dyn InstallerProgram> {
        Some(&Uv)
    }

    /// uv keeps what is there already, and so its versions.
    fn install_records(&self) -> Option<&'static dyn InstallRecords> {
        Some(&DistInfo)
    }

    fn install_command(&self, job: &InstallJob, runtime: &Runtime, env: &mut Variables) -> Vec<OsString> {
        env.insert("SITE".into(), format!("{}/{}", env["OUT"], site_packages(runtime)));
        // The packages' commands name it in their `#!` lines.
        env.insert("PYTHON".into(), runtime.program.display().to_string());
        if job.is_trial {
            env.insert("UV_HTTP_RETRIES".into(), "0".into());
        }
        // The bytecode is the point.
        env.remove("PYTHONDONTWRITEBYTECODE");

        let mut argv = bash(include_str!("install.sh"), "installer");
        let mut wanted = &job.requested[..];
        if job.new.is_empty() {
            argv.push("--no-deps".into());
            wanted = job.installed;
        }
        if job.upgrades {
            argv.extend(job.new.iter().map(|wanted| format!("--upgrade-package={}", wanted.name).into()));
        }
        if !job.may_build {
            argv.push("--only-binary=:all:".into());
        }
        argv.push("--".into());
        argv.extend(wanted.iter().map(|wanted| wanted.to_string().into()));
        argv
    }

    fn needs_build(&self, output: &str) -> Option<&'static str> {
        let said = output.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let signs = ["no usable wheels", "building from source is disabled", "marked as `--no-build`"];
        signs.iter().any(|sign| said.contains(sign)).then_some("setuptools")
    }

    fn folders(&self, runtime: &Runtime) -> Vec<String> {
        vec![site_packages(runtime)]
    }

    fn mount(&self, environment: &Mounting, tree: &mut Tree, env: &mut Variables) -> String {
        let place = &environment.place;
        tree.insert(place.into(), Entry::bind(environment.folder, Access::Read, Owner::System));
        env.insert("PYTHONUSERBASE".into(), place.clone());
        format!("{place}/{}/bin", site_packages(environment.runtime))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::languages::package_manager::Requirement;

    #[test]
    fn every_popular_name_can_be_found_and_installed() {
        for (module, name) in popular::modules() {
            assert_eq!(popular::distribution(&module.replace(':', ".")), Some(name));
            Requirement::parse(&Pip, name, None).unwrap();
        }
    }

    #[test]
    fn a_distribution_is_imported_as_its_main_module() {
        let module = |name| popular::import_name(&Requirement::parse(&Pip, name, None).unwrap());
        let modules = ["matplotlib", "Pillow>=10", "ipython", "datasets", "some-other"].map(module);
        assert_eq!(modules, ["matplotlib", "PIL", "IPython", "datasets", "some_other"]);
    }
}
