#!/bin/sh
# Runs the commands of npm packages on a host without Node.
exec deno run -A --quiet --no-config --no-lock --node-modules-dir=manual --unstable-bare-node-builtins --unstable-detect-cjs \
    --preload=/sandbox/lib/test_hook.js "$@"
