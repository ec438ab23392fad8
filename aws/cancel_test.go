//go:build unix

package aws

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

func TestACancelledCallWaitsNeitherForCredentialsNorForAnotherRegion(t *testing.T) {
	cloud := New(Options{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	hanging := sdk.CredentialsProviderFunc(func(context.Context) (sdk.Credentials, error) {
		cancel()
		<-t.Context().Done()
		return sdk.Credentials{}, errors.New("the test is over")
	})
	cloud.regions["eu-west-1"] = &region{name: "eu-west-1", credentials: sdk.NewCredentialsCache(hanging), observe: cloud.opts.Observe}

	// The settings of another region take for ever to load, because their file is a pipe.
	pipe := filepath.Join(t.TempDir(), "config")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_CONFIG_FILE", pipe)
	go func() { _, _ = cloud.region(t.Context(), "us-east-2") }()
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // returns when the SDK has opened the file
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }()

	result := make(chan error, 1)
	go func() {
		_, err := cloud.Lookup(ctx, &fleet.Node{ProviderID: "aws:///eu-west-1a/i-0a"})
		result <- err
	}()
	testenv.Eventually(t, "the call returns", func() bool { return len(result) == 1 })
	if err := <-result; !errors.Is(err, context.Canceled) || errors.Is(err, fleet.ErrCredentials) {
		t.Errorf("error = %v, want only a cancellation", err)
	}
}
