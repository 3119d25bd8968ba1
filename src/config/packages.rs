//! `[packages]`: where packages come from, and which may be installed.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Size, Span};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PackagesConfig {
    /// A mirror for Python. Default: `$UV_DEFAULT_INDEX`, `$UV_INDEX_URL`, `$PIP_INDEX_URL`, or the installer's usual
    /// registry.
    pub pip_index: Option<String>,
    /// A mirror for npm. Default: `$NPM_CONFIG_REGISTRY`, or the usual registry.
    pub npm_registry: Option<String>,
    /// A mirror for jsr. Default: `$JSR_URL`, or the usual registry.
    pub jsr_registry: Option<String>,
    /// A Go proxy, which may be a `file://` folder. Default: `$GOPROXY`, or the usual one.
    pub go_proxy: Option<String>,
    /// Go's checksum database. Default: `$GOSUMDB`, or the usual one.
    pub go_sumdb: Option<String>,
    /// The only packages that may be asked for. Their dependencies come with them. Default: any.
    pub allow: Option<Vec<String>>,
    /// Never installed, even as a dependency.
    pub deny: Vec<String>,
    /// Further names that an import installs, such as `["acme-*"]`. With `["*"]`, an import installs any package of
    /// its name.
    pub guess: Vec<String>,
    /// The hosts that a Go module's path may name. A Go proxy fetches from that host, which could carry data out.
    pub go_hosts: Vec<String>,
    /// Build a Python package that has no wheel, in a sandbox.
    pub build_from_source: bool,
    /// For each run of an installer.
    pub timeout: Span,
    /// The package cache is trimmed to this size.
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
