#!/bin/sh
# Create .venv with the Python version in .python-version, unless .venv has that version already.
# The interpreter is $PYTHON or one on PATH. Without one, uv finds or downloads it.
set -eu
cd "$(dirname "$0")/.."
version=$(cat .python-version)

has_required_version() {
  [ "$("$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)" = "$version" ]
}

# The test for pip rejects a .venv whose creation was interrupted.
if has_required_version .venv/bin/python && [ -x .venv/bin/pip ]; then
  exit 0
fi
rm -rf .venv

for python in ${PYTHON:+"$PYTHON"} "python$version" python3; do
  if has_required_version "$python" && "$python" -m venv --clear .venv; then
    exit 0
  fi
done

echo "No usable Python $version is on PATH, so uv provides one."
uv=uv
if ! uv --version >/dev/null 2>&1; then
  uv_directory=$(mktemp -d)
  trap 'rm -rf "$uv_directory"' EXIT
  uv=$uv_directory/bin/uv
  # Inside the checkout, pyenv's python3 would fail on the version in .python-version.
  (cd / && python3 -m venv "$uv_directory" && "$uv_directory/bin/pip" install --quiet uv) || true
fi
if ! "$uv" venv --quiet --clear --seed --python "$version" .venv; then
  rm -rf .venv
  echo "coinclusters needs Python $version, and uv could not provide it." \
    "Install it, or set PYTHON to its path." >&2
  exit 1
fi
