#!/bin/sh
# Checks the Gantry that PATH and pkg-config find, as an application and a plugin author meet it.
set -eu

source=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$source/examples/." "$work"
cd "$work"
export GANTRY_CACHE_DIR="$work/cache"
pkg_config=${PKG_CONFIG:-pkg-config}
strict="-Wall -Wextra -pedantic -Werror"

echo "Each header compiles by itself, as C99 and as C++"
for header in "$($pkg_config --variable=includedir gantry)"/gantry/*.h; do
    echo "#include <gantry/${header##*/}>" >header.c
    cc -std=c99 $strict $($pkg_config --cflags gantry) -fsyntax-only header.c
    c++ -std=c++11 $strict $($pkg_config --cflags gantry) -fsyntax-only -x c++ header.c
done

echo "An application builds and runs"
cc $strict mlp.c -o mlp $($pkg_config --cflags --libs gantry)
./mlp | grep -x 'y = 9, 9'

echo "The command generates tokens"
gantry random-model tiny.gguf --shape tiny --type f32
gantry generate tiny.gguf --tokens 1,2,3 -n 8 --json >on-cpu.json

echo "A plugin that was built on the first ABI's headers conforms"
mkdir frozen
cc -shared -fPIC -I"$source/tests/kit/abi" plugin/blas.c -o frozen/gantry-blas.so \
    $($pkg_config --cflags --libs blas)
GANTRY_PLUGIN_PATH="$work/frozen" gantry conform blas:0 | grep -E '[1-9][0-9]* passed, 0 failed'

echo "A plugin builds, is listed, conforms, and gets work"
make -s -B -C plugin CFLAGS="-O2 $strict" PLUGINDIR="$work/plugins" install
export GANTRY_PLUGIN_PATH="$work/plugins"
gantry devices | grep 'blas:0'
gantry conform blas:0 | grep -E '[1-9][0-9]* passed, 0 failed'
export GANTRY_BACKENDS=blas
gantry plan tiny.gguf --json | grep -m 1 -o '"device": *"blas:0"' | head -n 1 | grep blas
gantry generate tiny.gguf --tokens 1,2,3 -n 8 --json >on-blas.json
tokens() {
    tr -d ' \n' <"$1" | grep -o '"tokens":\[[0-9,]*\]'
}
tokens on-cpu.json >expected
tokens on-blas.json | cmp expected -
