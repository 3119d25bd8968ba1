//! Where version managers and installers put things.

use std::path::Path;

/// A version manager's folder.
pub struct VersionManager {
    /// Names the folder. A run gets it too, since its home is elsewhere.
    pub variable: &'static str,
    /// The default, from the home folder.
    pub usual: &'static str,
    /// What is shown of it.
    pub parts: &'static [&'static str],
}

const fn manager(
    variable: &'static str,
    usual: &'static str,
    parts: &'static [&'static str],
) -> VersionManager {
    VersionManager { variable, usual, parts }
}

const LIKE_PYENV: &[&str] =
    &["bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "shims", "version", "versions"];

pub const MANAGERS: [VersionManager; 9] = [
    manager("RUSTUP_HOME", ".rustup", &[""]),
    manager("NVM_DIR", ".nvm", &["alias", "nvm.sh", "nvm-exec", "versions"]),
    manager("PYENV_ROOT", ".pyenv", LIKE_PYENV),
    manager("RBENV_ROOT", ".rbenv", LIKE_PYENV),
    manager("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", &[""]),
    manager("MISE_DATA_DIR", ".local/share/mise", &["installs", "plugins", "shims"]),
    manager("ASDF_DATA_DIR", ".asdf", &["bin", "installs", "lib", "plugins", "shims"]),
    manager("VOLTA_HOME", ".volta", &["bin", "layout.v3", "layout.v4", "tools"]),
    manager("SDKMAN_DIR", ".sdkman", &["candidates"]),
];

/// Each names one installation. It is shown, and a run gets the variable.
pub const INSTALLATION_VARIABLES: [&str; 6] =
    ["VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "MAVEN_HOME", "GRADLE_HOME"];

/// These choose among installed versions.
pub const SELECTING_VARIABLES: [&str; 5] =
    ["RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "UV_PYTHON", "CONDA_DEFAULT_ENV"];

/// We set these for running single programs. A project's build wants the tools' own defaults.
pub const UNSET_VARIABLES: [&str; 3] = ["CGO_ENABLED", "GOCACHE", "GOFLAGS"];

/// A folder that has one of these is an installation, and nothing else.
const MARKERS: [&str; 7] = [
    "pyvenv.cfg",
    "conda-meta",
    "lib/jvm.cfg",
    "lib/rustlib",
    "pkg/tool",
    "include/node/node.h",
    "bin/m2.conf",
];

/// What programs in another folder's `bin` may need from beside it. The rest could be anything.
pub const PREFIX_PARTS: [&str; 7] = ["bin", "include", "lib", "lib64", "libexec", "share", "Cellar"];

/// Settings within an installation that may hold a registry's password.
pub const CREDENTIAL_FILES: [&str; 17] = [
    ".condarc",
    ".mambarc",
    ".netrc",
    ".npmrc",
    "conda-meta/state",
    "condarc",
    "condarc.d",
    "conf/settings.xml",
    "credentials",
    "credentials.toml",
    "etc/conda/activate.d",
    "etc/npmrc",
    "gradle.properties",
    "lib/node_modules/npm/npmrc",
    "pip.conf",
    "pkgs/urls",
    "pkgs/urls.txt",
];

/// The folders of a manager or an installation whose entries are installations.
pub const NESTED: [&str; 6] = ["", "envs", "versions", "versions/node", "installs/*", "candidates/*"];

/// Programs in `/usr/bin` that often lead to an installation elsewhere.
pub const ALTERNATIVES: [&str; 5] = ["go", "java", "mvn", "node", "python3"];

pub fn is_installation(folder: &Path) -> bool {
    let has_python = || {
        let mut libraries = folder.join("lib").read_dir().into_iter().flatten().flatten();
        libraries
            .any(|it| it.file_name().to_string_lossy().starts_with("py") && it.path().join("os.py").exists())
    };
    MARKERS.iter().any(|marker| folder.join(marker).exists()) || has_python()
}
