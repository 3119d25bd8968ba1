# shellcheck shell=bash
# Finds the files that a shell script sources. It runs none of them.
files=("$1")
for ((next = 0; next < ${#files[@]}; next++)); do
    # The path's literal end, as in: source "$(dirname "$0")/lib/text.sh"
    # shellcheck disable=SC2016
    paths=$(sed -nE 's/^([^#]*[;&|[:space:]])?(source|\.)[[:space:]]+("?\$([{(][^;]*[})]|\w+)"?\/|["'\'']?)(\.\/)?([[:alnum:]_\/.-]+\.(ba)?sh).*/\6/Ip' "${files[next]}")
    for path in $paths; do
        for file in "/code/$path" "${files[next]%/*}/$path"; do
            [[ ! -e $file ]] || continue
            echo "?${file#/code/}"
            read -r size || exit
            ((size >= 0)) || continue
            mkdir -p "${file%/*}" && head -c "$size" >"$file" && files+=("$file")
        done
    done
done
