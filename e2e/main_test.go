// Package e2e tests the built binary from outside, with the help of package rig.
// The tests are in one package so that they share control planes.
package e2e

import (
	"os"
	"testing"

	"node-recycler/internal/testenv/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }
