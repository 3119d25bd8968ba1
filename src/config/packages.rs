//! `[packages]`: where packages come from, and which may be installed.

use serde::Deserialize;

use crate::policy::{Size, Span};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PackagesConfig {
    pub pip_index: Option<String>,
    pub npm_registry: Option<String>,
    pub jsr_registry: Option<String>,
    pub go_proxy: Option<String>,
    pub go_sumdb: Option<String>,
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

impl Default for PackagesConfig {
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
