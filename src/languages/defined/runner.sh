# shellcheck shell=bash
# Compiles and runs one program of a language that is defined by data. Descriptor 3 brings NUL-ended fields, then the code:
# whether only to build, what goes in front of PATH, the file's name, the two commands, the number of arguments, and each argument.
echo >&4
mapfile -d '' -n 6 __fields <&3
((${#__fields[@]} == 6)) || exit
__args=()
((__fields[5] == 0)) || mapfile -d '' -n "${__fields[5]}" __args <&3
read -r -N 2147483647 __code <&3
exec 3<&-
PATH=${__fields[1]}$PATH
printf %s "$__code" >"/code/${__fields[2]}" || exit
[[ -z ${__fields[3]} ]] || (cd /code && eval "${__fields[3]}") </dev/null >&2 4>&- || { __status=$? && echo '{"error":"compilation failed"}' >&4 && exit "$__status"; }
[[ ${__fields[0]} == true ]] || eval "exec ${__fields[4]} \"\${__args[@]}\" 4>&-"
# What was built goes down descriptor 4, after a NUL: each file's path and size, both NUL-ended, then its bytes.
cd /code || exit
shopt -s globstar dotglob
printf '\0' >&4
for __file in **; do [[ ! -f $__file ]] || { printf '%s\0%s\0' "$__file" "$(wc -c <"$__file")" && cat -- "$__file"; } >&4 || exit; done
