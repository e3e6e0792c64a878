#!/usr/bin/env bash
# Prints the Debian packages that hold the system libraries which the given programs load.
set -euo pipefail
ldd "$@" | awk '$3 ~ /^\/(usr\/)?lib/ { print "*-linux-gnu/" $1 }' | sort -u |
  xargs dpkg-query --search | cut -d: -f1 | sort -u
