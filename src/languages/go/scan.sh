# shellcheck shell=bash
# Finds the modules that a Go program imports. It runs none of it.
# A module's path has a dot in its first part. Those that are installed are listed in importcfg.
imports=$(cd /code && go list -e -f '{{join .Imports "\n"}}' "./${1##*/}" | grep -E '^[^/]+\.[^/]+/')
for path in $imports; do
    grep -qsF "packagefile $path=" /sandbox/packages/go/importcfg || needs+=",\"$path\""
done
[[ -z $needs ]] || echo "={\"imports\":[${needs#,}]}"
