#!/usr/bin/env bash
# What dry_run.py runs in an image, as its user. ENTRYPOINT and HEALTHCHECK hold those commands.
set -euo pipefail
cd "$(mktemp -d)"

fail() {
  echo "error: $*" >&2
  exit 1
}

((EUID != 0)) || fail "it runs as root"
[[ -w ${TESSERA_CACHE:?} ]] || fail "it cannot write to $TESSERA_CACHE"
! command -v cc c++ gcc g++ nvcc ld python3 || fail "it has a compiler or Python"
if [[ $TESSERA_DEVICE == cuda ]]; then
  for library in libibverbs.so.1 libmlx5.so.1; do
    [[ -e /usr/lib/x86_64-linux-gnu/$library ]] || fail "NCCL would not find $library"
  done
fi
! $HEALTHCHECK || fail "it is healthy with no server"
! timeout 60 "$ENTRYPOINT" 2>refusal || fail "it started without a key"
grep -q -- --api-keys-file refusal || fail "it did not ask for a key: $(cat refusal)"

openssl rand -hex 16 >keys
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem 2>log

# serve SERVER_FLAGS CLIENT_FLAGS
serve() {
  # shellcheck disable=SC2086 # Several flags.
  $ENTRYPOINT --device cpu --parallel cfg=2 --api-keys-file keys $1 &
  local server=$!
  until $HEALTHCHECK; do
    kill -0 "$server" || fail "the server did not start"
    sleep 1
  done
  # shellcheck disable=SC2086
  tessera generate --server localhost:50051 --api-key-file keys --prompt hills --steps 4 $2
  kill "$server"
  wait "$server"
}

serve "" "--out plain.png"
serve "--tls-cert cert.pem --tls-key key.pem --tls-client-ca cert.pem" \
  "--tls-ca cert.pem --tls-client-cert cert.pem --tls-client-key key.pem --out tls.png"
[[ -s plain.png && -s tls.png ]] || fail "a generated file is missing"
echo "==> user $EUID served two requests; the image holds $(du -shx / 2>log | cut -f1)"
