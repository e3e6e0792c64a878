#!/usr/bin/env bash
# assemble.sh cpu|cuda, after ./run build in the Dockerfile's build stage, fills /opt/tessera and
# lists in /runtime-packages the Debian packages that it needs.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup/setup.sh
source tools/setup/setup.sh
[[ $cache == /toolchain ]] || fail "this changes the toolchain, so only docker/Dockerfile runs it"
prefix=/opt/tessera
libraries=$prefix/lib/tessera
wheels=$(dirname "$(wheel_torch_dir)")

if [[ $1 == cpu ]]; then
  # Without this file LibTorch counts as one for CPUs, and the worker is linked with no GPU code.
  rm "$wheels/torch/lib/libtorch_cuda.so"
  cmake --log-level=WARNING build
  ./run build
fi
cmake --install build --prefix "$prefix" --strip
rm -r "${prefix:?}"/{bin/tessera-setup,include,lib/cmake,lib/*.a}

loaded=$(ldd "$prefix"/bin/* "$libraries"/*.so | awk '$2 == "=>" { print $3 }' |
  xargs realpath --canonicalize-existing | sort -u)
sed -n 's|^/usr/lib/|*/|p' <<<"$loaded" | xargs dpkg-query --search | cut -d: -f1 |
  sort -u >/runtime-packages
# NCCL opens the first two as it runs, and without them uses TCP between hosts. The last has setcap.
[[ $1 == cpu ]] || printf '%s\n' libibverbs1 ibverbs-providers libcap2-bin >>/runtime-packages

wheel_files() {
  if [[ $1 == cpu ]]; then
    sed -n "s|^$wheels/||p" <<<"$loaded"
  else
    # More than is linked, since LibTorch and cuDNN open further libraries as they run.
    find torch/lib nvidia -name '*.so*' ! -name libtorch_python.so
  fi
  find torch-* nvidia_* -type f \( -iname 'license*' -o -name NOTICE \)
}

# The libraries themselves take the place of the installed link to them.
rm "$libraries/torch"
cd "$wheels"
wheel_files "$1" | xargs cp --parents --target-directory "$libraries"
