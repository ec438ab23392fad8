#!/usr/bin/env bash
# Installs the Debian packages that the tests need, as root, and starts no service.
set -euo pipefail

packages=()
for need in make:make gcc:gcc promtool:prometheus prometheus:prometheus prometheus-alertmanager:prometheus-alertmanager \
	chromium:chromium nft:nftables ip:iproute2; do
	command -v "${need%:*}" >/dev/null || packages+=("${need#*:}")
done
[ ${#packages[@]} -gt 0 ] || exit 0

# Installing Prometheus or Alertmanager would start a server, unless this file says no.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
	trap 'rm -f $policy' EXIT
	printf '#!/bin/sh\nexit 101\n' >$policy
	chmod +x $policy
fi

echo "Installing ${packages[*]} with apt-get" >&2
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq --yes --no-install-recommends libc6-dev "${packages[@]}"
