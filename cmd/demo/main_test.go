package main

import (
	"io"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/input"
)

// monday is in a week with no change of the clocks, which would change the demo's figures.
func monday() time.Time { return time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC) }

func TestTheDemoImportsNoCloudSDKAndNoKubernetesClient(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").CombinedOutput()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, packages)
	}
	slow := regexp.MustCompile(`(?m)^(cloud\.google\.com|google\.golang\.org/(api|grpc)|github\.com/aws|k8s\.io/(api|client-go))(/.*)?$`)
	if found := slow.Find(packages); found != nil {
		t.Errorf("the demo imports %s, which makes its first build slow", found)
	}
}

func TestTheDemoPrintsItsResultOrItsHelp(t *testing.T) {
	for want, args := range map[string][]string{
		"Lost to the 24 h limit            0":              nil,
		"Recycles per node-day             0.92":           nil,
		"because the alert CheckoutErrors is firing":       nil,
		"moved out of the avoid-hours of namespace search": nil,
		"  go run ./cmd/demo --serve ":                     nil,
		"no effect without --serve":                        {"--listen", "127.0.0.1:9001"},
		"--listen address":                                 {"--help"},
	} {
		var out strings.Builder
		if err := run(t.Context(), args, &out, monday); err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("%q returned %v, and must print %q:\n%s", args, err, want, &out)
		}
	}
}

func TestBadInputIsRefusedWithTheFix(t *testing.T) {
	for want, args := range map[string][]string{
		"unknown flag: --nodes; see --help": {"--nodes", "3"},
		`use "go run . COMMAND"`:            {"simulate"},
		"write one such as 127.0.0.1:9001":  {"--serve", "--listen", "9001"},
	} {
		if err := run(t.Context(), args, io.Discard, monday); !input.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q returned %v, want bad input with %q", args, err, want)
		}
	}
}
