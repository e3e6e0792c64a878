#!/usr/bin/env bash
# Packs the built programs and tests, with the system libraries that they need, for a host that has
# the same PyTorch wheel and nothing else. See docs/development.md.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/..
archive=${1:?usage: tools/bundle.sh FILE.tar.xz}
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

mkdir -p "$out/bin" "$out/lib/tessera" "$out/share/tessera"
for program in "$root"/build/bin/*; do
  strip -o "$out/bin/$(basename "$program")" "$program"
done
cp "$root"/build/lib/tessera/*.so "$out/lib/tessera"
# The host's own C and C++ runtimes and the wheel's libraries stay behind.
ldd "$root"/build/bin/* "$root"/build/lib/tessera/*.so |
  awk '$3 ~ /^\/(usr\/)?lib/ && $1 !~ /^lib(c|m|dl|rt|util|pthread|resolv|gcc_s|stdc\+\+|cuda)\.so/ { print $3 }' |
  sort -u | xargs cp -L -t "$out/lib"
ln -s ../../../models "$out/share/tessera/models" # It is unpacked into a folder of a checkout.

cat >"$out/env.sh" <<'EOF'
# Source this before running anything in bin/.
bundle=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
site=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')/..
libraries=$bundle/lib:$site/torch/lib:$site/nvidia/cu13/lib:$site/nvidia/cudnn/lib
export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
EOF
XZ_OPT="-2 -T0" tar -cJf "$archive" -C "$out" .
du -h "$archive"
