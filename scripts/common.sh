# shellcheck shell=bash
# What the test scripts share. Sourcing it goes to the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
command -v cargo >/dev/null || { echo "Install Rust first: https://rustup.rs" >&2 && exit 1; }

step() { printf '\n== %s\n' "$*" >&2 && "$@"; }

fail() { echo "$*" >&2 && exit 1; }

# Installs the Debian package unless the command succeeds. Only root and CI do so unasked.
need() { # PACKAGE COMMAND...
    local package=$1 as_root=()
    "${@:2}" >/dev/null 2>&1 && return
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    if ! command -v apt-get >/dev/null || [[ ${#as_root[@]} -gt 0 && -z ${CI:-} ]]; then
        fail "Install the Debian package $package, or your system's equivalent."
    fi
    "${as_root[@]}" apt-get update -q
    "${as_root[@]}" apt-get install -q -y "$package"
}

# Enters .venv, with a dependency group of pyproject.toml.
use_python() { # GROUP
    need python3-venv python3 -c 'import ensurepip, venv'
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
    pip install --quiet 'pip>=25.1'
    step pip install --quiet --no-compile --group "$1"
}

need build-essential command -v cc
