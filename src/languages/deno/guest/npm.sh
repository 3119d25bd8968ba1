#!/bin/bash
# `npm` and `npx` in a run without a network. npm.ts asks the engine for packages, and the real npm does the rest.
name=${0##*/}
real=$(PATH=${PATH//\/sandbox\/bin:/} type -P "$name")
[[ ! $real -ef $0 ]] || real=
export npm_config_fetch_retries=${npm_config_fetch_retries-0} npm_config_update_notifier=false
export npm_config_audit=${npm_config_audit-false}

ours() {
    deno run -A --quiet --no-config --no-lock /sandbox/lib/npm.ts "$@"
}

is_offline() {
    [[ " $* " == *" --offline"[\ =]* || ${npm_config_offline-}${NPM_CONFIG_OFFLINE-} == true ]] ||
        grep -qs '^offline *= *true' .npmrc ~/.npmrc
}

# Runs a package's command, which is installed first if it is nowhere.
execute() {
    local packages=() folder=$PWD found=
    while [[ ${1-} == -* ]]; do
        case $1 in
        -p | --package) packages+=("${2-}") && shift ;;
        --package=*) packages+=("${1#*=}") ;;
        --no | --no-install | --offline) found=1 ;;
        -y | --yes | -q | --quiet | --silent | --) ;;
        *) return ;;
        esac
        shift
    done
    (($#)) || return
    local bins=
    while [[ -n $folder ]]; do
        bins+=$folder/node_modules/.bin:
        folder=${folder%/*}
    done
    export PATH=$bins/node_modules/.bin:$PATH
    local command=$1
    shift
    [[ ${1-} != -- ]] || shift
    if [[ -z $found ]] && { ((${#packages[@]})) || ! type -P "$command" >/dev/null; }; then
        command=$(ours command "$command" "${packages[@]}") || exit
    fi
    exec "$command" "$@"
}

for verb; do
    [[ $verb == -* || ${previous-} == --prefix ]] || break
    previous=$verb
done
case $name:${verb-} in
npx:*) execute "$@" ;;
npm:exec | npm:x) [[ $1 != "$verb" ]] || execute "${@:2}" ;;
npm:create) [[ $1 != create || ${2-} != [a-z]* ]] || execute "create-$2" "${@:3}" ;;
npm:install | npm:i | npm:add | npm:ci | npm:clean-install)
    if [[ -z $real ]] || ! is_offline "$@"; then
        ours install "$@"
        status=$?
        # All that is wanted is on the disk, which is the real npm's work.
        ((status == 75)) || [[ $status != 0 && -n $real && " $* " == *" --prefer-offline "* ]] || exit "$status"
    fi
    ;;
npm:uninstall | npm:remove | npm:rm | npm:un | npm:r)
    ours uninstall "$@"
    status=$?
    ((status == 75)) || exit "$status"
    ;;
npm:test | npm:start) [[ -n $real ]] || exec deno task --quiet --node-modules-dir=manual "$@" ;;
npm:run) [[ -n $real ]] || exec deno task --quiet --node-modules-dir=manual "${@:2}" ;;
esac
[[ -z $real ]] || exec "$real" "$@"
echo "$name: this host has no npm, so only \`npm install\`, \`ci\`, \`run\`, \`test\` and \`npx COMMAND\` work, from the registry" >&2
exit 127
