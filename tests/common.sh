# shellcheck shell=bash
# Sourced by the scripts beside it, from the top of the checkout.

# Outside any home, since the suite also runs as another user.
tools=${SANDBOXD_TEST_TOOLS:-/var/cache/sandboxd-test}
export SANDBOXD_TEST_TOOLS=$tools
export PATH=$tools/bin:$PATH

# Pins name only what we ask for. This holds their dependencies still too, so that a new release cannot fail the tests.
ignore_newer_releases() {
    local day=2027-01-04T00:00:00Z
    export UV_EXCLUDE_NEWER=$day npm_config_before=$day
}

die() {
    echo "error: $*" >&2
    exit 1
}

# Keeps the environment, which may name this machine's mirrors and certificates.
as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo true || die "this step needs root; start it as root, or as a user who may use sudo"
        sudo --preserve-env env "PATH=$PATH" "$@"
    fi
}

# Installs those of the named Debian packages that are missing.
apt_install() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >/dev/null
}
