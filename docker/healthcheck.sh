#!/usr/bin/env bash
# Succeeds if the server in this container is ready. It finds the port in TESSERA_HTTP.
set -euo pipefail
address=${TESSERA_HTTP:-127.0.0.1:8000}

# /readyz needs neither a key nor a client certificate, and the server's own certificate is for
# another name than this one.
ask() {
  curl --silent --fail-with-body --insecure --noproxy '*' --max-time 4 "$1://$address/readyz"
}

# TLS may have been turned on by a flag or in a file, which this process cannot see.
ask http || ask https || exit 1
