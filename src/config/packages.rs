//! `[packages]`: where packages come from, and which may be installed.

use serde::Deserialize;

use crate::policy::{Size, Span};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Packages {
    pip_index: Option<String>,
    npm_registry: Option<String>,
    jsr_registry: Option<String>,
    go_proxy: Option<String>,
    go_sumdb: Option<String>,
    /// If present, only these may be asked for. What they depend on comes with them.
    pub allow: Option<Vec<String>>,
    /// Never installed, even as a dependency.
    pub deny: Vec<String>,
    /// What an import installs, beside the widely used packages.
    pub guess: Vec<String>,
    /// A Go proxy fetches from whatever host a module's path names, which would carry data out.
    pub go_hosts: Vec<String>,
    pub build_from_source: bool,
    pub timeout: Span,
    pub cache_size: Size,
}

impl Default for Packages {
    fn default() -> Self {
        let forges = [
            "github.com",
            "gitlab.com",
            "bitbucket.org",
            "codeberg.org",
            "golang.org",
            "google.golang.org",
            "gopkg.in",
        ];
        Self {
            pip_index: None,
            npm_registry: None,
            jsr_registry: None,
            go_proxy: None,
            go_sumdb: None,
            allow: None,
            deny: Vec::new(),
            guess: Vec::new(),
            go_hosts: forges.map(String::from).into(),
            build_from_source: true,
            timeout: Span::seconds(300),
            cache_size: Size(10 << 30),
        }
    }
}

impl Packages {
    /// The variables that point `manager`'s installer at a mirror: from the config, or else as we were given them.
    pub fn mirrors(&self, manager: &str) -> Vec<(String, String)> {
        let settings: [(&str, &Option<String>, &[&str]); 5] = [
            ("pip", &self.pip_index, &["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"]),
            ("npm", &self.npm_registry, &["NPM_CONFIG_REGISTRY", "npm_config_registry"]),
            ("npm", &self.jsr_registry, &["JSR_URL"]),
            ("go", &self.go_proxy, &["GOPROXY"]),
            ("go", &self.go_sumdb, &["GOSUMDB"]),
        ];
        let own = settings.into_iter().filter(|(owner, ..)| *owner == manager);
        own.filter_map(|(_, configured, names)| {
            let inherited =
                || names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
            Some((names[0].into(), configured.clone().or_else(inherited)?))
        })
        .collect()
    }

    /// The `user:password@` parts of `manager`'s mirrors, which no caller may see.
    pub fn logins(&self, manager: &str) -> Vec<String> {
        let login = |url: &str| {
            let authority = url.split_once("://")?.1.split('/').next()?;
            Some(authority[..=authority.rfind('@')?].to_owned())
        };
        self.mirrors(manager).iter().flat_map(|(_, urls)| urls.split([',', '|']).filter_map(login)).collect()
    }
}
