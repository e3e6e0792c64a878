#!/usr/bin/env bash
# Gives an installed Tessera its LibTorch, as the link lib/tessera/torch.
set -euo pipefail
version=@TESSERA_TORCH_VERSION@
prefix=$(dirname "$(dirname "$(readlink -f "$0")")")
link=$prefix/lib/tessera/torch

fail() {
  echo "tessera-setup: $*" >&2
  exit 1
}

if (($# > 1)) || [[ ${1:-} == -* ]]; then
  cat <<EOF
usage: tessera-setup [FOLDER]

Tessera's workers need LibTorch $version. With no FOLDER, this downloads PyTorch's wheel (5 GB with
CUDA) into $prefix/lib/tessera/wheels, through pip.
FOLDER is a LibTorch that you have, or the torch folder of an installed PyTorch.
EOF
  [[ $1 == --help || $1 == -h ]] || exit 2
  exit
fi
[[ -w $prefix/lib/tessera ]] || fail "cannot write to $prefix/lib/tessera: run this as its owner"

if (($#)); then
  torch=$(realpath --canonicalize-missing -- "$1")
else
  python3 -m pip --version &>/dev/null || fail "install pip (python3-pip), or name a LibTorch folder"
  # pip unpacks into TMPDIR, which is often too small for this.
  TMPDIR=$prefix/lib/tessera python3 -m pip install --no-compile --upgrade \
    --target "$prefix/lib/tessera/wheels" "torch==$version"
  torch=$prefix/lib/tessera/wheels/torch
fi

[[ -f $torch/lib/libtorch_cpu.so ]] || fail "$torch is not a LibTorch: it has no lib/libtorch_cpu.so"
# Another release may well load, and then misbehave.
grep -qsF "\"${version%.*}." "$torch/include/torch/headeronly/version.h" ||
  fail "$torch is not LibTorch ${version%.*}, which this Tessera was built for"

before=$(readlink "$link" || true)
# Relative if it is inside the tree, which can then be moved.
ln -sfnT "$(realpath --relative-base "$prefix/lib/tessera" -- "$torch")" "$link"
if ! report=$("$prefix/bin/tessera-server" --check 2>&1); then
  rm "$link"
  [[ -z $before ]] || ln -sT "$before" "$link"
  fail "the workers do not run with $torch: $report"
fi
echo "Tessera is ready, with the LibTorch in $torch"
