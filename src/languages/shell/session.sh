# shellcheck shell=bash disable=SC1091,SC2317,SC2034,SC2016
# As runner.sh, but it starts with the folder, variables and functions that the session's last command had at its end.
# They are kept in /code/.shell, as a script. These lines are joined into one, so each is a whole command.
__start=$PWD
compgen -e 2>/dev/null >|/code/.names && mapfile -t __given </code/.names
# Bash's own variables, and ours.
__own='@(BASH|BASHOPTS|BASHPID|BASH_!(ENV)|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO|OPTIND|PIPESTATUS|PPID|RANDOM|SECONDS|SHELLOPTS|SRANDOM|UID|_|__@(start|given|own|command|status|name?(s)|saved))'
__list() { builtin shopt -s extglob && builtin compgen -v -X "$__own" >|/code/.names && builtin mapfile -t __names </code/.names; }
__dump() { for __name in "${__given[@]}"; do [[ -v $__name ]] || builtin echo "unset -v $__name"; done && builtin umask -p && builtin declare -p "${__names[@]}" && builtin unset -f __list __dump __save __is_done && builtin declare -f; }
# Descriptor 5 is standard error here.
__save() { __saved=1 && { [[ -d $PWD ]] || { builtin echo "bash: $PWD is gone, so the next command starts in $__start" >&5 && PWD=$__start; }; } && __list && __dump >|/code/.shell || builtin echo "bash: there is no room to keep this command's folder and variables" >&5; }
# Whether nothing could tell that we have yet to exit: the trap is still ours, and the command has left no file open.
__is_done() { [[ -d $PWD && -p /dev/fd/254 ]] && __names=(/proc/$$/fd/*) && ((${#__names[@]} == 7)) && builtin trap -p EXIT >|/code/.names && builtin read -r __name </code/.names && [[ $__name == *__saved* ]]; }
# A function may have been defined with this option.
shopt -s extglob
[[ ! -e /code/.shell ]] || . /code/.shell 2>/dev/null
builtin shopt -u extglob
builtin echo >&4
IFS= builtin read -r -d '' __folder <&3 || exit
# Unlike the form above, this one reads in blocks.
builtin read -r -N 2147483647 __command <&3
# bash keeps a redirected descriptor at 10, closed on exec, and a copy of that is too. So no program inherits 254.
{ command exec 254>&10; } 4>&- 2>/dev/null
exec 3<&- 4>&-
[[ -z $__folder ]] || CDPATH='' builtin cd -- "$__folder" || exit
builtin trap '{ builtin set +eux; [[ -v __saved ]] || __save; } 5>&2 2>/dev/null' EXIT
# In any other folder, the command might delete or overwrite the wrong files.
[[ -n $__folder || $PWD == "$__start" ]] || { __folder=$OLDPWD && __name=$PWD && builtin cd -- "$PWD" 2>/dev/null && OLDPWD=$__folder; } || { PWD=$__start && echo "bash: $__name is gone, so this command was not run; the session is now in $__start" >&2 && exit 1; }
builtin unset -v __folder __name
SECONDS=0
eval "$__command"
# The command may have set a trap in place of ours. If not, its status need not wait for the rest.
{ __status=$? && builtin set +eux && { ! __is_done || builtin echo "{\"exit\":$__status}" >&254; } && __save; } 5>&2 2>/dev/null
builtin exit "$__status"
