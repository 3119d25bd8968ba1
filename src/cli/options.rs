//! What the sandbox options mean: terms for a daemon, or changes to a local engine's policies.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::args::{EngineChoice, Options};
use crate::config::{Config, Overrides, places};
use crate::engine::Settings;
use crate::error::{Context, Error, Result};
use crate::policy::{Catalog, Mount, Policy, Writes};
use crate::protocol::Terms;

/// Whether `folder` is a user's whole home, or holds one.
pub fn holds_a_home(folder: &Path) -> bool {
    let owners_home = || Some(nix::unistd::User::from_uid(folder.metadata().ok()?.uid().into()).ok()??.dir);
    let real = |home: PathBuf| home.canonicalize().unwrap_or(home);
    let mut homes =
        [places::home(), Some("/root".into()), Some("/home".into())].into_iter().flatten().map(real);
    homes.any(|home| home.starts_with(folder))
        || folder.parent() == Some(Path::new("/home"))
        || owners_home().map(real).as_deref() == Some(folder)
}

impl EngineChoice {
    pub fn load_config(&self) -> Result<Config> {
        let named = self.config.clone().or_else(|| std::env::var_os("SANDBOXD_CONFIG").map(PathBuf::from));
        let overrides = Overrides {
            socket: self.named_socket(),
            state_dir: self.state_dir.clone(),
            mcp_config: self.mcp_config.clone(),
            http: None,
        };
        let config = Config::load(named.as_deref())?.with_overrides(&overrides)?;
        crate::tools::check_lists(&config)?;
        Ok(config)
    }

    pub fn named_socket(&self) -> Option<PathBuf> {
        self.socket.clone().or_else(|| {
            std::env::var_os("SANDBOXD_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from)
        })
    }

    pub fn is_local(&self) -> bool {
        self.local || self.config.is_some() || self.state_dir.is_some() || self.mcp_config.is_some()
    }

    /// The same choice as arguments, for a command that will start in another folder.
    pub fn to_args(&self) -> Result<Vec<String>> {
        let mut args = Vec::from_iter(self.local.then(|| "--local".into()));
        for (flag, path) in [
            ("--socket", &self.socket),
            ("--config", &self.config),
            ("--state-dir", &self.state_dir),
            ("--mcp-config", &self.mcp_config),
        ] {
            if let Some(path) = path {
                args.extend([flag.into(), places::absolute(path)?.display().to_string()]);
            }
        }
        Ok(args)
    }
}

impl Options {
    /// These use the caller's own rights, which a daemon must not lend.
    pub fn need_local(&self) -> bool {
        self.here || !self.mount.is_empty() || self.policy.as_deref().is_some_and(Catalog::is_path)
    }

    pub fn terms_for_daemon(&self) -> Terms {
        Terms {
            policy: self.policy.clone(),
            env: self.env.iter().cloned().collect(),
            ..self.terms_for_local()
        }
    }

    /// The rest is in the local engine's policies.
    pub fn terms_for_local(&self) -> Terms {
        Terms {
            workspace: self.workspace.clone(),
            timeout: self.timeout,
            memory: self.memory,
            ..Terms::default()
        }
    }

    pub fn local_settings(&self, config: Config) -> Result<Settings> {
        let mut settings = match &self.policy {
            Some(policy) => {
                let policy = Catalog { folders: &config.policy_dirs() }.load(policy)?;
                Settings::with_only(config, policy)?
            }
            None => Settings::load(config)?,
        };
        let project = self.here()?.map(|folder| folder.join(crate::config::PROJECT_SKILLS));
        settings.skill_dirs.extend(project.filter(|folder| folder.is_dir()));
        settings.policies.values_mut().try_for_each(|policy| self.apply(Arc::make_mut(policy)))?;
        Ok(settings)
    }

    /// A person at their own engine may also raise a policy's limits.
    pub fn apply(&self, policy: &mut Policy) -> Result<()> {
        let limits = &mut policy.limits;
        limits.memory = self.memory.unwrap_or(limits.memory);
        limits.max_timeout = limits.max_timeout.max(self.timeout.unwrap_or(limits.max_timeout));
        policy.env.extend(self.env.iter().cloned());
        policy.start_in = self.here()?;
        let writes = if self.write { Writes::Kept } else { Writes::Discarded };
        policy.mounts = policy
            .start_in
            .iter()
            .map(|folder| Mount { host: folder.clone(), inside: None, writes })
            .collect();
        policy.mounts.extend(self.mount.iter().cloned());
        Ok(())
    }

    fn here(&self) -> Result<Option<PathBuf>> {
        let Some(folder) =
            self.here.then(std::env::current_dir).transpose().cannot(|| "find the current folder")?
        else {
            return Ok(None);
        };
        if holds_a_home(&folder) {
            let error = Error::new(format!(
                "--here will not show {}, which is or holds a whole home folder",
                folder.display()
            ));
            return Err(error.hint("change to the project's own folder, or name what is needed with --mount"));
        }
        Ok(Some(folder))
    }

    /// The same options as arguments, for a command that will start in another folder.
    pub fn to_args(&self) -> Result<Vec<String>> {
        let mut args = Vec::new();
        let mut add = |flag: &str, value: Option<String>| {
            args.extend(value.into_iter().flat_map(|value| [flag.into(), value]))
        };
        let file = self
            .policy
            .as_deref()
            .filter(|policy| Catalog::is_path(policy))
            .map(|file| places::absolute(file.as_ref()));
        add("--policy", file.transpose()?.map(|file| file.display().to_string()).or(self.policy.clone()));
        add("--workspace", self.workspace.clone());
        add("--timeout", self.timeout.map(|timeout| timeout.to_string()));
        add("--memory", self.memory.map(|memory| memory.to_string()));
        for (name, value) in &self.env {
            add("--env", Some(format!("{}={value}", name.0)));
        }
        for Mount { host, inside, writes } in &self.mount {
            let inside = inside.as_ref().map(|inside| format!(":{}", inside.display())).unwrap_or_default();
            add(
                "--mount",
                Some(format!(
                    "{}{inside}:{}",
                    host.display(),
                    if *writes == Writes::Kept { "rw" } else { "ro" }
                )),
            );
        }
        args.extend(
            [("--here", self.here), ("--write", self.write)]
                .into_iter()
                .filter(|(_, on)| *on)
                .map(|(flag, _)| flag.into()),
        );
        Ok(args)
    }
}
