#!/usr/bin/env bash
# Runs every test, and goes on after a failure. "make test" sets its environment.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
status=0

# The simulator has one goroutine, so the race detector would only slow it down.
go test ./internal/sim || status=1

# "make lint" runs go vet, which here would read the SDKs all over again.
export CGO_ENABLED=1
# shellcheck disable=SC2046 # it is a list
go test -race -vet=off -timeout 30m $(go list ./... | grep -v -e /internal/sim -e /e2e) || status=1

# These share one binary, and go one by one as each starts several control planes.
export NODE_RECYCLER_BINARY=$PWD/.tools/node-recycler-race
go build -race -ldflags=-w -o "$NODE_RECYCLER_BINARY" . &&
	go test -race -vet=off -timeout 30m -count=1 -p 1 ./e2e/... || status=1

exit $status
