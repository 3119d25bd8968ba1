# shellcheck shell=bash
# Runs one command in a bash that was started ahead of it. Descriptor 3 brings the folder, a NUL and the command.
# These lines are joined into one, so that errors carry the command's own line numbers.
echo >&4
IFS= read -r -d '' __folder <&3 || exit
# Unlike the form above, this one reads in blocks.
read -r -N 2147483647 __command <&3
exec 3<&- 4>&-
[[ -z $__folder ]] || cd -- "$__folder" || exit
unset -v __folder
SECONDS=0
eval "$__command"
