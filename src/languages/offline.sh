#!/bin/bash
# Wraps pip and npm in a run without a network. They can install what is on the disk, and must not retry for minutes.
name=${0##*/}
real=$(PATH=${PATH//"${0%/*}:"/} type -P "$name")
[[ $real != "$0" ]] || real=

no_network() {
    echo "$name cannot download packages: this run has no network. Use the install_package tool, or just import the package." >&2
}

for verb; do
    [[ $verb == -* ]] || break
done
case ${verb-} in
install | i | add | ci | clean-install) ;;
*)
    [[ -z $real ]] || exec "$real" "$@"
    echo "$name: command not found; to add a package, use the install_package tool" >&2
    exit 127
    ;;
esac
[[ -n $real ]] || { no_network; exit 1; }

is_offline() {
    if [[ $name == npm ]]; then
        [[ " $* " == *" --"?(prefer-)"offline"[\ =]* || $("$real" config get offline prefer-offline) == *true* ]]
    else
        [[ " $* " == *" --no-index "* || -n ${PIP_NO_INDEX-} ]]
    fi
}

# With its cache empty, npm must download each locked package that is no link and no file.
has_remote_packages() {
    (($(grep -cs '"integrity":' package-lock.json) > $(grep -cs '"resolved": "file:' package-lock.json)))
}

# `npm ci` empties node_modules first, and could not fill it again.
if [[ $verb == c* && -f package-lock.json && -d node_modules ]] && has_remote_packages && ! is_offline "$@"; then
    no_network
    exit 1
fi

# The system's packages are read-only, so pip falls back to the user's.
export PIP_RETRIES=${PIP_RETRIES-0} PIP_BREAK_SYSTEM_PACKAGES=${PIP_BREAK_SYSTEM_PACKAGES-1} PIP_DISABLE_PIP_VERSION_CHECK=1
export npm_config_fetch_retries=${npm_config_fetch_retries-0}
"$real" "$@" && exit
status=$?
is_offline "$@" || no_network
if [[ $name != npm && ${PYTHONUSERBASE-} == /sandbox/* && " $* " != *" "@(-t|--target|--prefix)[\ =]* ]]; then
    echo "$name cannot add to this workspace's own packages, which are read-only. Use a venv, or --target." >&2
fi
exit "$status"
