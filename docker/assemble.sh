#!/usr/bin/env bash
# assemble.sh cpu|cuda, after ./run build in the Dockerfile's build stage, fills /opt/tessera and
# lists in /runtime-packages the Debian packages that it needs.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup.sh
source tools/setup.sh
prefix=/opt/tessera
packages=$(dirname "$(wheel_torch_dir)")
[[ $cache == /toolchain ]] || fail "this changes the toolchain, so only docker/Dockerfile runs it"

# The libraries that the installed programs and modules load, from wherever that is.
loaded() {
  find "$prefix" -type f \( -path "$prefix/bin/*" -o -name '*.so' \) -exec ldd {} + |
    awk '$2 == "=>" { print $3 }' | xargs realpath --no-symlinks | sort -u
}

# Without this file LibTorch counts as one for CPUs, so the worker links no GPU code.
[[ $1 == cuda ]] || rm "$packages/torch/lib/libtorch_cuda.so"
cmake build --log-level=WARNING -DCMAKE_INSTALL_RPATH="$prefix/lib/torch/lib;$prefix/lib/nvidia/cu13/lib"
./run build
cmake --install build --prefix "$prefix" --strip

if [[ $1 == cuda ]]; then
  # Whole folders, since LibTorch and cuDNN open further libraries as they run.
  (cd "$packages" && find torch/lib nvidia -name '*.so*' ! -name libtorch_python.so)
else
  loaded | sed -n "s|^$packages/||p"
fi >wheel-files
(cd "$packages" && find torch-* nvidia_* -ipath '*.dist-info/*licen[sc]e*' -type f) >>wheel-files
mkdir -p "$prefix/lib"
tar --create --directory "$packages" --files-from wheel-files | tar --extract --directory "$prefix/lib"

loaded | sed -En 's|^(/usr)?/lib/|*/|p' | xargs dpkg-query --search | cut -d: -f1 |
  sort -u >/runtime-packages
