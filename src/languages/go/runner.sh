# shellcheck shell=bash
# Builds and runs one Go program. Descriptor 3 brings NUL-ended fields, then the code: whether we may ask for
# modules, whether only to build, the number of arguments, and each argument. $1 is Go's folder of tools, and $2 lists the packages.
# In a session there is a $3, and /code/main may be an earlier call's program.
# The compiler and linker are called directly: `go run` takes twice as long, and turns every failure into status 1.
echo >&4
IFS= read -r -d '' ask <&3 || exit
IFS= read -r -d '' builds_only <&3
IFS= read -r -d '' count <&3
args=()
((count == 0)) || mapfile -d '' -n "$count" args <&3
read -r -N 2147483647 code <&3
exec 3<&-
printf %s "$code" >/code/main.go || exit
[[ -z $3 ]] || rm -f /code/main
# The engine puts it there if this code has been built before.
[[ ! -e /code/main ]] || exec /code/main "${args[@]}" 4>&-
GOGC=400 "$1/compile" -p main -complete -dwarf=false -importcfg "$2" -pack -o /code/main.a /code/main.go >/code/errors 4>&- || failed=1
# A module's path has a dot in its first part.
[[ -z $failed ]] || needs=$(sed -nE 's|.*could not import "?([a-z0-9-]+\.[A-Za-z0-9./_~-]+).*|"\1"|p' /code/errors | paste -sd,)
[[ -z $needs || $ask != true ]] || { echo "{\"needs\":{\"imports\":[$needs]}}" >&4 && exit 0; }
[[ -z $failed ]] || { cat /code/errors >&2 && exit 1; }
GOGC=400 "$1/link" -s -w -buildmode=exe -importcfg "$2" -o /code/main /code/main.a >&2 4>&- || exit 1
[[ $builds_only != true ]] || { printf '\0main\0%s\0' "$(wc -c </code/main)" >&4 && exec cat /code/main >&4; }
[[ -n $3 ]] || cat /code/main >&4
rm /code/main.a /code/errors
exec /code/main "${args[@]}" 4>&-
