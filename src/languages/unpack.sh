# shellcheck shell=bash
# Writes the files that descriptor 3 brings into /code, then runs its arguments.
# Each file is its path and its size, both NUL-ended, then its bytes.
while IFS= read -r -d '' name && read -r -d '' size; do
    [[ $name != */* ]] || mkdir -p "/code/${name%/*}"
    head -c "$size" >"/code/$name" || exit 125
done <&3
exec "$@" 3<&- 4>&-
