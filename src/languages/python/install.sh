# shellcheck shell=bash
# Installs the requirements in "$@" into $SITE. With --target no wheel's .pth file runs, as it would in a venv.
set -eu
# An older uv opens this for writing, and the base's is read-only.
rm -f "$SITE/.lock"
uv pip install --no-config --no-progress --no-python-downloads --python "$PYTHON" \
    --cache-dir "$OUT/work" --target "$SITE" --compile-bytecode "$@" >&2
cd "$SITE"
shopt -s nullglob
for record in *.dist-info; do
    name=${record%.dist-info}
    echo "${name%-*}==${name##*-}"
done >"$OUT/installed"
