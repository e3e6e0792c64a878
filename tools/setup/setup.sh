# shellcheck shell=bash
# Installs what Tessera needs on Debian 12 or Ubuntu 24.04. Sourced; each function is quick when
# there is nothing to do.

requirements=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/requirements
# Outside the checkout, so that several checkouts share the 5 GB of PyTorch and CUDA libraries.
cache=${TESSERA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tessera}
venv=$cache/venv
clang_version=16 # Both systems have it, and versions format differently.

build_packages=(
  ca-certificates cmake g++ iproute2 ninja-build openssl pkg-config python3-venv
  grpc-proto libabsl-dev libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc
  libcli11-dev libcpp-httplib-dev libgloo-dev libgmock-dev libgtest-dev libicu-dev
  libjpeg-dev libsentencepiece-dev libspng-dev libssl-dev libtomlplusplus-dev libwebp-dev
  libgnutls28-dev libmicrohttpd-dev nlohmann-json3-dev prometheus-cpp-dev zlib1g-dev
  libasio-dev libfmt-dev librestinio-dev libyaml-dev
)

# shellcheck disable=SC2034 # ./run test installs these.
test_packages=(curl ffmpeg git)
# Ubuntu has Chromium only as a snap, so tests/web is skipped there.
if grep -qsx ID=debian /etc/os-release; then test_packages+=(chromium); fi

say() { echo "==> $*" >&2; }

fail() {
  echo "error: $*" >&2
  exit 1
}

# install_system_packages PACKAGE...
install_system_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu: install the equivalents of $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing system packages: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# install_python_packages NAME installs tools/setup/requirements/NAME.txt.
install_python_packages() {
  local wanted=$requirements/$1.txt installed=$venv/$1.installed
  cmp -s "$wanted" "$installed" && return
  say "installing into $venv: $(grep -v '^#' "$wanted" | paste -sd ' ')"
  [[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install --no-compile --disable-pip-version-check --requirement "$wanted" >&2
  cp "$wanted" "$installed"
}

# Outside site-packages, whose libraries go into the images. cmake/Nvcc.cmake looks for it here.
install_nvcc() {
  local wanted=$requirements/nvcc.txt installed=$venv/nvcc/installed
  cmp -s "$wanted" "$installed" && return
  say "installing nvcc into $venv/nvcc"
  rm -rf "$venv/nvcc"
  "$venv/bin/pip" install --no-deps --disable-pip-version-check --target "$venv/nvcc" \
    --requirement "$wanted" >&2
  cp "$wanted" "$installed"
}

wheel_torch_dir() { echo "$venv"/lib/python3*/site-packages/torch; }

set_up_build() {
  install_system_packages "${build_packages[@]}"
  [[ -n ${TESSERA_TORCH_DIR:-} ]] || install_python_packages libtorch
  [[ -n ${TESSERA_TORCH_DIR:-} ]] || install_nvcc
}

# set_up_python NAME readies the virtual environment for a tool that needs no build.
set_up_python() {
  install_system_packages ca-certificates python3-venv
  install_python_packages "$1"
}

# Unpacked, since installing the package would start a service. apt gets lists of its own, so this
# needs no root. Newer systems have promtool in a package apart.
unpack_prometheus() (
  say "unpacking Prometheus into $cache/prometheus"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" && mkdir -p lists/partial "$cache/prometheus"
  own=(-qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch"
    -o APT::Sandbox::User=root)
  apt-get "${own[@]}" update >&2
  apt-get "${own[@]}" download '?exact-name(prometheus)' '?exact-name(promtool)' >&2
  for package in ./*.deb; do dpkg-deb --extract "$package" "$cache/prometheus"; done
)

# Puts Prometheus, Helm and Compose on PATH. Outside CI, tests that lack one are skipped.
set_up_deployment_tests() {
  local prometheus=$cache/prometheus/usr/bin programs=$cache/programs
  if [[ ! -x $prometheus/promtool ]] && command -v apt-get >/dev/null; then unpack_prometheus; fi
  if [[ ! -x $programs/bin/helm ]] && command -v micromamba >/dev/null; then
    say "installing Helm and Compose into $programs"
    micromamba create --quiet --yes --prefix "$programs" --channel conda-forge \
      kubernetes-helm=4.2.0 docker-compose=5.5.1 >&2
  fi
  export PATH=$prometheus:$programs/bin:$PATH
}

# Puts python3.10, the oldest that the client takes, on PATH, but not its python or its pip. Outside
# CI, the test that lacks it is skipped.
set_up_oldest_python() {
  local prefix=$cache/python3.10
  if [[ ! -x $prefix/alone/python3.10 ]] && command -v micromamba >/dev/null; then
    say "installing Python 3.10 into $prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge python=3.10 pip >&2
    mkdir -p "$prefix/alone"
    ln -sf ../bin/python3.10 "$prefix/alone/python3.10"
  fi
  export PATH=$prefix/alone:$PATH
}

set_up_lint() {
  install_system_packages "${build_packages[@]}" eslint node-typescript shellcheck \
    "clang-format-$clang_version" "clang-tidy-$clang_version"
  install_python_packages checks
  install_python_packages clients
}
