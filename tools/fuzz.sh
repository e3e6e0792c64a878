#!/usr/bin/env bash
# Builds the fuzzers of tests/fuzz and runs them in turn. Stops at the first fault.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build=$root/build-fuzz
# shellcheck source=tools/setup/setup.sh
source "$root/tools/setup/setup.sh"

all_targets=(safetensors gguf tokenizer validation)

usage() {
  cat <<EOF
usage: tools/fuzz.sh [SECONDS] [TARGET...]

Runs each TARGET (default: ${all_targets[*]}) for SECONDS (default: 600).
The corpus grows from run to run in build-fuzz/corpus, and an input that fails is saved in
build-fuzz/faults. To repeat it, from the repository's root: build-fuzz/bin/TARGET_fuzzer FILE
EOF
}

# seed TARGET FOLDER writes the first inputs.
seed() {
  case $1 in
    safetensors)
      # A header on the first line, then the data.
      printf '%s\n%s' '{"w":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}' 12345678 >"$2/one"
      printf '%s\n' '{"w":{"dtype":"I64","shape":[0,3],"data_offsets":[0,0]}}' >"$2/empty"
      printf '%s%s\n%s' '{"__metadata__":{"a":"b"},"v":{"dtype":"U8","shape":[],"data_offsets":' \
        '[0,1]},"w":{"dtype":"F16","shape":[2],"data_offsets":[1,5]}}' 12345 >"$2/two"
      ;;
    gguf)
      # For each type, a setting and a tensor of 256 values.
      python3 - "$2" <<'EOF'
import pathlib, struct, sys
def text(name):
    return struct.pack("<Q", len(name)) + name
for kind in (0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 30):
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 1)
    header += text(b"comfy.gguf.orig_shape.w") + struct.pack("<IIQ2i", 9, 5, 2, 4, 64)
    header += text(b"w") + struct.pack("<I2QIQ", 2, 256, 1, kind, 0)
    pathlib.Path(sys.argv[1], str(kind)).write_bytes(header.ljust(128) + bytes(range(256)) * 4)
EOF
      ;;
    tokenizer)
      python3 - "$2" <<'EOF'
import json, pathlib, sys
for index, case in enumerate(json.loads(pathlib.Path("tests/data/tokens.json").read_bytes())["cases"]):
    pathlib.Path(sys.argv[1], str(index)).write_bytes(case["text"].encode())
EOF
      ;;
    validation)
      encode_request 'prompt: "a" negative_prompt: "b" seed: 1 steps: 2 guidance: 5 width: 256
                      height: 256 count: 1 scheduler: "euler" loras { name: "a" scale: 1 }
                      format: "webp" quality: 1 clip_skip: 1' >"$2/every-field"
      local file bytes
      for file in tests/data/images/*; do
        bytes=$(od -An -v -tx1 "$file" | tr -d '\n' | sed 's/ /\\x/g')
        encode_request "width: 16 height: 8 image: '$bytes' mask: '$bytes' strength: 0.5
                        controls { name: 'edges' image: '$bytes' }" >"$2/${file##*/}"
      done
      encode_request "prompt: \"$(printf '%32769s' '')\"" >"$2/long-prompt"
      encode_request "negative_prompt: \"$(printf '%32769s' '')\"" >"$2/long-negative-prompt"
      encode_request "scheduler: \"a$(printf 'é%.0s' {1..400})\"" >"$2/long-scheduler"
      ;;
  esac
}

encode_request() {
  protoc -I proto --encode=tessera.v1.GenerateRequest tessera/v1/tessera.proto <<<"$1"
}

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi
seconds=600
if [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
  seconds=$1
  shift
fi
(($#)) || set -- "${all_targets[@]}"
for target in "$@"; do
  [[ -f $root/tests/fuzz/${target}_fuzzer.cc ]] ||
    fail "'$target' is neither a number of seconds from 1 up nor one of: ${all_targets[*]}"
done

set_up_build
# llvm has the symbolizer, which puts names in a report.
install_system_packages "clang-$clang_version" "libclang-rt-$clang_version-dev" "llvm-$clang_version"
cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING -DTESSERA_FUZZ=ON \
  -DCMAKE_C_COMPILER="clang-$clang_version" -DCMAKE_CXX_COMPILER="clang++-$clang_version" \
  -DTESSERA_TORCH_DIR:PATH="${TESSERA_TORCH_DIR:-$(wheel_torch_dir)}" >&2
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-1}" --target "${@/%/_fuzzer}" >&2

cd "$root"
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
for target in "$@"; do
  corpus=$build/corpus/$target
  mkdir -p "$corpus" "$build/faults"
  seed "$target" "$corpus"
  # The length leaves room for a prompt that is over the limit.
  flags=(-max_total_time="$seconds" -max_len=40000 -timeout=10 -print_funcs=0 -print_final_stats=1
    -artifact_prefix="$build/faults/$target-")
  [[ ! -f tests/fuzz/$target.dict ]] || flags+=(-dict="tests/fuzz/$target.dict")
  say "fuzzing $target for $seconds s"
  "$build/bin/${target}_fuzzer" "${flags[@]}" "$corpus"
done
