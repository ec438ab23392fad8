#!/usr/bin/env bash
# Runs every test, and goes on after a failure. "make test" sets its environment.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
status=0

# Download the modules first. After that, the proxy is a closed port, so that a
# request to any address except loopback fails.
go mod download || exit
export HTTPS_PROXY=http://127.0.0.1:1 https_proxy=http://127.0.0.1:1 NO_PROXY='' no_proxy=''

# The simulator has one goroutine, so the race detector would only slow it down.
go test ./internal/sim || status=1

# "make lint" runs go vet, which here would read the SDKs all over again.
export CGO_ENABLED=1
# shellcheck disable=SC2046 # it is a list
go test -race -vet=off -timeout 30m $(go list ./... | grep -v -e /internal/sim -e /e2e) || status=1

# The end-to-end packages run one at a time, because each starts control planes.
export NODE_RECYCLER_BINARY=$PWD/.tools/node-recycler-race
go build -race -ldflags=-w -o "$NODE_RECYCLER_BINARY" . &&
	go test -race -vet=off -timeout 30m -count=1 -p 1 ./e2e/... || status=1

exit $status
