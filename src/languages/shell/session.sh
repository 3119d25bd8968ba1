# shellcheck shell=bash disable=SC1091,SC2317
# As runner.sh, but it starts with the folder, variables and functions that the session's last command had at its end.
# They are kept in /code/.shell, as a script. These lines are joined into one, so each is a whole command.
__start=$PWD
compgen -e 2>/dev/null >|/code/.names && mapfile -t __given </code/.names
# Bash's own variables, and ours.
__own='@(BASH|BASHOPTS|BASHPID|BASH_!(ENV)|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO|OPTIND|PIPESTATUS|PPID|RANDOM|SECONDS|SHELLOPTS|SRANDOM|UID|_|__@(start|given|own|command|status|name?(s)|saved))'
__list() { builtin shopt -s extglob && builtin compgen -v -X "$__own" >|/code/.names && builtin mapfile -t __names </code/.names; }
__dump() { for __name in "${__given[@]}"; do [[ -v $__name ]] || builtin echo "unset -v $__name"; done && builtin declare -p "${__names[@]}" && builtin unset -f __list __dump __save && builtin declare -f; }
# Descriptor 5 is standard error here.
__save() { __saved=1 && { [[ -d $PWD ]] || { builtin echo "bash: $PWD is gone, so the next command starts in $__start" >&5 && PWD=$__start; }; } && __list && __dump >|/code/.shell || builtin echo "bash: there is no room to keep this command's folder and variables" >&5; }
echo >&4
IFS= read -r -d '' __folder <&3 || exit
# Unlike the form above, this one reads in blocks.
read -r -N 2147483647 __command <&3
exec 3<&- 4>&-
# A function may have been defined with this option.
shopt -s extglob
[[ ! -e /code/.shell ]] || . /code/.shell 2>/dev/null
builtin shopt -u extglob
[[ -z $__folder ]] || CDPATH='' builtin cd -- "$__folder" || exit
trap '{ builtin set +eux; [[ -v __saved ]] || __save; } 5>&2 2>/dev/null' EXIT
# In any other folder, the command might delete or overwrite the wrong files.
[[ -n $__folder || $PWD == "$__start" ]] || { __folder=$OLDPWD && __name=$PWD && builtin cd -- "$PWD" 2>/dev/null && OLDPWD=$__folder; } || { PWD=$__start && echo "bash: $__name is gone, so this command was not run; the session is now in $__start" >&2 && exit 1; }
unset -v __folder __name
SECONDS=0
eval "$__command"
# The command may have set a trap in place of ours.
{ __status=$? && builtin set +eux && __save; } 5>&2 2>/dev/null
builtin exit "$__status"
