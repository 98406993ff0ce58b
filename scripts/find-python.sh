#!/bin/sh
# Prints the path of the Python that .python-version names. If none is installed, installs one
# with uv or a conda client. The variable PYTHON names an interpreter to use instead.
set -u
version=$(cat .python-version)
prefix=$PWD/.python

exit_if_usable() {
    "$1" -c "import ensurepip, sys
assert sys.version.startswith('$version.')
print(sys.executable)" 2> /dev/null && exit 0
}

is_installed() {
    command -v "$1" > /dev/null
}

if [ -n "${PYTHON:-}" ]; then
    exit_if_usable "$PYTHON"
    echo "PYTHON=$PYTHON is not Python $version with venv. Name one that is, or omit PYTHON." >&2
    exit 1
fi

for candidate in "python$version" python3 "$prefix/bin/python" \
    "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
    exit_if_usable "$candidate"
done

if is_installed uv; then
    uv python find --system "$version" > /dev/null 2>&1 || uv python install --no-bin "$version" >&2
    exit_if_usable "$(uv python find --system "$version" 2> /dev/null)"
fi
for client in micromamba mamba conda; do
    if is_installed "$client"; then
        "$client" create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "python=$version" pip >&2
        exit_if_usable "$prefix/bin/python"
    fi
done

echo "phytoset needs Python $version: install it from python.org, or install uv (pipx install uv), then run make again." >&2
exit 1
