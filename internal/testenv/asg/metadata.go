package asg

import (
	"os/exec"
	"slices"
	"testing"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

// Metadata starts AWS's ec2-metadata-mock, with IMDSv2 only, for the length of a
// test, and returns its URL. args are the mock's own: "spot", "--mock-delay-sec=2".
// Without a subcommand it announces every kind of notice at once.
func Metadata(t testing.TB, args ...string) string {
	t.Helper()
	const program = "ec2-metadata-mock"
	testenv.Need(t, program)
	server, url, err := testenv.Serve(func(port string) *exec.Cmd {
		listen := []string{"--hostname", "127.0.0.1", "--port", port, "--imdsv2", "--mock-ip-count=-1"}
		return testenv.Command([]string{"HOME=" + t.TempDir()}, program, slices.Concat(args, listen)...)
	})
	assert.NoError(t, err)
	t.Cleanup(server.Kill)
	return url
}

// MetadataEnv is the environment that points an agent at a metadata server.
func MetadataEnv(url string) []string {
	return []string{"AWS_EC2_METADATA_DISABLED=false", "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + url}
}
