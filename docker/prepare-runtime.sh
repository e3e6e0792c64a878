#!/usr/bin/env bash
# prepare-runtime.sh LIST installs the packages in that file and adds the user that serves,
# with a folder for its cache.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

apt-get update -qq
xargs --arg-file "$1" apt-get install -y -qq --no-install-recommends ca-certificates curl
apt-get clean
rm -rf /var/lib/apt/lists/* "$1"

groupadd --gid 10001 tessera
useradd --uid 10001 --gid 10001 --create-home tessera
# A new named volume that is mounted there takes this owner.
install --directory --owner tessera --group tessera "${TESSERA_CACHE:?}"
