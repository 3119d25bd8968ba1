//! What the sandbox options mean: terms for a daemon, or changes to a local engine's policies.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::args::{EngineChoice, Options};
use super::clients::ConfigScope;
use super::consent;
use crate::config::{Config, Overrides, places};
use crate::engine::Settings;
use crate::error::{Context, Error, Result};
use crate::paths::{normalize, resolve};
use crate::policy::network::NetworkGrant;
use crate::policy::project::repository_of;
use crate::policy::{Catalog, EnvName, EnvValue, Mount, Policy, Span, WorkspaceMode, Writes};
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

/// The git work tree in which `folder` lies, unless that is a whole home.
pub fn project_around(folder: &Path) -> Option<&Path> {
    repository_of(folder).filter(|top| !holds_a_home(top))
}

/// A path for a client's settings. Those of a project are shared, so there it must be one of the project's.
fn path_for(scope: ConfigScope, path: &Path) -> Result<String> {
    let path = places::absolute(path)?;
    if scope == ConfigScope::User {
        return Ok(path.display().to_string());
    }
    let here = std::env::current_dir().cannot(|| "find the current folder")?;
    let inside = normalize(&path).strip_prefix(here).map(|inside| format!("./{}", inside.display()));
    inside.map_err(|_| {
        Error::new(format!("{} is outside the project, so other machines would lack it", path.display()))
            .hint("use `--scope user`; or put a policy file in the project, where a path may start with ~/")
    })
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
    pub fn to_args(&self, scope: ConfigScope) -> Result<Vec<String>> {
        let mut args = Vec::from_iter(self.local.then(|| "--local".into()));
        for (flag, path) in [
            ("--socket", &self.socket),
            ("--config", &self.config),
            ("--state-dir", &self.state_dir),
            ("--mcp-config", &self.mcp_config),
        ] {
            if let Some(path) = path {
                args.extend([flag.into(), path_for(scope, path)?]);
            }
        }
        Ok(args)
    }
}

impl Options {
    /// These use the caller's own rights, which a daemon must not lend.
    pub fn need_local(&self) -> bool {
        let has_paths = !self.mount.is_empty() || !self.hide.is_empty() || !self.show.is_empty();
        self.here
            || has_paths
            || self.image.is_some()
            || !self.allow_net.is_empty()
            || self.policy.as_deref().is_some_and(Catalog::is_path)
    }

    pub fn terms_for_daemon(&self) -> Terms {
        Terms { policy: self.policy.clone(), env: self.variables().collect(), ..self.terms_for_local() }
    }

    /// The rest is in the local engine's policies.
    pub fn terms_for_local(&self) -> Terms {
        Terms {
            workspace: self.workspace.clone().or_else(|| self.own_workspace()),
            timeout: self.timeout,
            memory: self.memory,
            ..Terms::default()
        }
    }

    /// Under `--here`, each project has a workspace that no other sees.
    fn own_workspace(&self) -> Option<String> {
        let folder = self.here.then(std::env::current_dir)?.ok()?;
        Some(format!("project-{}", crate::drafts::project_id(&folder)))
    }

    pub fn local_settings(&self, config: Config) -> Result<Settings> {
        let mut settings = match &self.policy {
            Some(policy) => {
                let policy = self.load_policy(policy, &config)?;
                Settings::with_only(config, policy)?
            }
            None => Settings::load(config)?,
        };
        let project = self.here()?.map(|folder| folder.join(crate::config::PROJECT_SKILLS));
        settings.skill_dirs.extend(project.filter(|folder| folder.is_dir()));
        for policy in settings.policies.values_mut() {
            self.apply(Arc::make_mut(policy), &settings.config)?;
        }
        Ok(settings)
    }

    /// Loads a policy. A file of the project's own may first need the user's consent.
    pub fn load_policy(&self, argument: &str, config: &Config) -> Result<Policy> {
        let policy = Catalog { folders: &config.policy_dirs() }.load(argument)?;
        if Catalog::is_path(argument)
            && let Ok(here) = std::env::current_dir()
            && let Some(project) = project_around(&here).or(self.here()?.as_deref())
        {
            consent::require(&policy, project, config, self.review)?;
        }
        Ok(policy)
    }

    /// One that is only named has our own value, or is left out if we have none.
    fn variables(&self) -> impl Iterator<Item = (EnvName, EnvValue)> {
        self.env.iter().filter_map(|(name, value)| {
            Some((name.clone(), value.clone().or_else(|| std::env::var(&name.0).ok().map(EnvValue))?))
        })
    }

    /// A person at their own engine may also raise a policy's limits.
    pub fn apply(&self, policy: &mut Policy, config: &Config) -> Result<()> {
        let limits = &mut policy.limits;
        limits.memory = self.memory.unwrap_or(limits.memory);
        limits.max_timeout = limits.max_timeout.max(self.timeout.unwrap_or(limits.max_timeout));
        policy.env.extend(self.variables());
        policy.image = self.image.clone().or(policy.image.take());
        for rule in &self.allow_net {
            policy.network.apply(&NetworkGrant { allow: Some(rule.clone()), allow_private: None });
        }
        policy.network.check()?;
        policy.start_in = self.here()?;
        let writes = if self.write { Writes::Kept } else { Writes::Discarded };
        policy.mounts = policy
            .start_in
            .iter()
            .map(|folder| Mount { host: folder.clone(), inside: None, writes })
            .collect();
        policy.mounts.extend(self.mount.iter().cloned());
        policy.filesystem.hide.extend(self.hide.iter().cloned());
        self.show.iter().try_for_each(|path| show(policy, path))?;
        if policy.filesystem.home == WorkspaceMode::Persistent {
            let project = policy.start_in.as_deref().unwrap_or("none".as_ref());
            let digest = blake3::hash(project.as_os_str().as_encoded_bytes()).to_hex();
            let name = project.file_name().unwrap_or_default().to_string_lossy();
            let folder = config.state_dir()?.join(format!("homes/{name:.40}-{:.16}", digest.as_str()));
            policy.home = Some(folder.join(format!("{}.home", policy.name)));
        }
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
    pub fn to_args(&self, scope: ConfigScope) -> Result<Vec<String>> {
        let mut args = Vec::new();
        let mut add = |flag: &str, value: Option<String>| {
            args.extend(value.into_iter().flat_map(|value| [flag.into(), value]))
        };
        let file = self.policy.as_deref().filter(|policy| Catalog::is_path(policy)).map(|file| {
            if file.starts_with("~/") { Ok(file.into()) } else { path_for(scope, file.as_ref()) }
        });
        add("--policy", file.transpose()?.or(self.policy.clone()));
        add("--workspace", self.workspace.clone());
        add("--image", self.image.as_ref().map(ToString::to_string));
        add("--timeout", self.timeout.map(Span::to_timeout_text));
        add("--memory", self.memory.map(|memory| memory.to_string()));
        for (name, value) in &self.env {
            add("--env", Some(value.as_ref().map_or(name.0.clone(), |value| format!("{}={value}", name.0))));
        }
        self.allow_net.iter().for_each(|rule| add("--allow-net", Some(rule.to_string())));
        for hidden in &self.hide {
            let anywhere = hidden.0.starts_with("/**").then(|| Ok(hidden.0.display().to_string()));
            add("--hide", Some(anywhere.unwrap_or_else(|| path_for(scope, &hidden.0))?));
        }
        for path in &self.show {
            add("--show", Some(path_for(scope, path)?));
        }
        for Mount { host, inside, writes } in &self.mount {
            let inside = inside.as_ref().map(|inside| format!(":{}", inside.display())).unwrap_or_default();
            add(
                "--mount",
                Some(format!(
                    "{}{inside}:{}",
                    path_for(scope, host)?,
                    if *writes == Writes::Kept { "rw" } else { "ro" }
                )),
            );
        }
        args.extend(
            [("--here", self.here), ("--write", self.write), ("--review", self.review)]
                .into_iter()
                .filter(|(_, on)| *on)
                .map(|(flag, _)| flag.into()),
        );
        Ok(args)
    }
}

/// Takes `path` out of what is hidden, and adds a read-only view of it unless one has it.
fn show(policy: &mut Policy, path: &Path) -> Result<()> {
    let real = path.canonicalize().cannot(|| format!("show {}", path.display()))?;
    policy.filesystem.hide.retain(|hidden| resolve(&hidden.0) != real);
    if !policy.views().any(|view| view.inside.is_none() && real.starts_with(resolve(&view.host))) {
        policy.mounts.push(Mount { host: places::absolute(path)?, inside: None, writes: Writes::Refused });
    }
    policy.shown.push(real);
    Ok(())
}
