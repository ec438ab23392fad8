// Command node-recycler retires Kubernetes nodes gracefully, at times that
// their operator allows, before the cloud takes them.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"node-recycler/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop; a second one kills.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Main(ctx, os.Args[1:]))
}
