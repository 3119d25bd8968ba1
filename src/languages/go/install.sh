# shellcheck shell=bash
# Fetches the modules for "$@", and compiles the packages in $PACKAGES. Go runs none of a module's code for that.
set -euo pipefail
cd "$OUT"
export GOMODCACHE=$OUT/mod GOFLAGS="$GOFLAGS -mod=mod -modcacherw" GOVCS='*:off'
read -ra packages <<<"${PACKAGES-}"
[[ -f go.mod ]] || go mod init workspace
wanted=()
for package; do
    # `go get` would upgrade a module that has the package already.
    [[ $package != *@* ]] && go list -mod=readonly "$package" &>/dev/null || wanted+=("$package")
done
((${#wanted[@]} == 0)) || go get "${wanted[@]}"
go mod download
cp "$GOCACHE/importcfg" importcfg
mkdir -p lib bin
go list -e -export -deps -f '{{if and .Export (not .Standard)}}{{.Name}} {{.ImportPath}} {{.Export}}{{end}}' "${packages[@]}" |
    while read -r name path archive; do
        if [[ $name == main ]]; then
            go build -o bin/ "$path"
        else
            cp "$archive" lib/
            echo "packagefile $path=$OUT/lib/${archive##*/}" >>importcfg
        fi
    done
sed -nE 's/^(require)?\s+(\S+) (v\S+).*/\2@\3/p' go.mod >installed
