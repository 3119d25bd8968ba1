#!/bin/bash
# `node`: the host's, which first asks for the packages that its script lacks. On a host without one, deno runs the script.
IFS=: read -ra folders <<<"$PATH"
for folder in "${folders[@]}"; do
    if [[ -f $folder/node && -x $folder/node && ! $folder/node -ef $0 ]]; then
        exec "$folder/node" --require /sandbox/lib/node_imports.cjs "$@"
    fi
done
[[ ! -f ${1-} || $1 == *node_modules/* ]] || deno run -A --quiet --no-config --no-lock /sandbox/lib/npm.ts imports "$1"
exec deno run -A --quiet --no-config --no-lock --node-modules-dir=manual --unstable-bare-node-builtins --unstable-detect-cjs \
    --preload=/sandbox/lib/test_hook.js "$@"
