#!/usr/bin/env bash
# Installs the last commit in each way that a user can, outside the checkout, and runs a kernel.
#
#   xtask/install/check.sh [wheel] [sdist] [git] [crate] [command] [FILE.whl]
#
# With no argument it tries all five, each a release build. They share one CARGO_TARGET_DIR: set it to keep it.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
url=file://$(git -C "$here" rev-parse --show-toplevel | sed 's/%/%25/g; s/ /%20/g')
commit=$(git -C "$here" rev-parse HEAD)
start=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$work/target}")
export CARGO_TARGET_DIR WARPLOOM_CACHE_DIR=$work/cache PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
unset PYTHONPATH VIRTUAL_ENV
cp "$here"/{use.py,kernel.py,main.rs} "$work"
cd "$work"

install_tools() {
    [ -d tools ] || { python3 -m venv tools && tools/bin/pip install maturin mypy; }
}

package() {
    install_tools
    [ -d source ] || { git init --quiet source && git -C source pull --quiet "$url" "$commit"; }
    (cd source && "$work/tools/bin/maturin" "$@" --out "$work/dist")
}

# Installs into an environment that has nothing else, and uses the module and the command.
try_python() {
    python3 -m venv --clear environment
    environment/bin/pip install --no-cache-dir "$@"
    environment/bin/python use.py
    try_command environment/bin/warploom
}

try_command() {
    "$1" doctor
    "$1" run kernel.py --grid 1 'x=fp32[4]' | grep -F 'x: fp32[4] = [0.0, 1.0, 4.0, 9.0]'
}

try_wheel() {
    local bytes
    bytes=$(wc -c < "$1")
    echo "$(basename "$1") has $bytes bytes"
    [ "$bytes" -lt 15000000 ]
    try_python --no-index "$1"
    install_tools
    tools/bin/mypy --strict --python-executable environment/bin/python use.py
}

try_crate() {
    cargo new --quiet --vcs none user
    cp main.rs kernel.py user/src
    (cd user && cargo add --quiet warploom --git "$url" --rev "$commit" && cargo run --quiet --release)
    # A mistake in the kernel must fail the next build, and name its line.
    sed -i 's/i \* i/i * j/' user/src/kernel.py
    (cd user && ! cargo build --quiet --release 2>&1) | grep -F 'kernel.py:8'
}

[ $# -gt 0 ] || set -- wheel sdist git crate command
for way in "$@"; do
    echo "== $way"
    case $way in
        wheel) package build --quiet --release --locked; try_wheel dist/*.whl ;;
        *.whl) try_wheel "$(cd "$start" && realpath "$way")" ;;
        sdist) package sdist; try_python dist/*.tar.gz ;;
        git) try_python "git+$url@$commit" ;;
        crate) try_crate ;;
        command) cargo install --quiet --locked --git "$url" --rev "$commit" --root installed warploom-cli
                 try_command installed/bin/warploom ;;
        *) echo "there is no way to install called $way" >&2; exit 2 ;;
    esac
done
echo "each of these ran a kernel: $*"
