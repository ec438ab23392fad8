// Package e2e tests the built binary from outside, with the help of package rig.
package e2e

import (
	"os"
	"testing"

	"node-recycler/internal/testenv/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }
