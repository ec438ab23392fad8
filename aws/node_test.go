package aws

import (
	"errors"
	"testing"

	"node-recycler/internal/fleet"
)

func TestAProviderIDGivesInstanceAndRegion(t *testing.T) {
	for providerID, want := range map[string]location{
		"aws:///eu-west-1a/i-0a":              {"i-0a", "eu-west-1"},
		"aws:///us-gov-west-1b/i-0a":          {"i-0a", "us-gov-west-1"},
		"aws:///us-west-2-lax-1a/i-0a":        {"i-0a", "us-west-2"},
		"aws:///us-east-1-wl1-bos-wlz-1/i-0a": {"i-0a", "us-east-1"},
		"aws://eu-west-1a/i-0a":               {"i-0a", "eu-west-1"},
		"aws:////i-0a":                        {"i-0a", "ap-south-2"},
		"aws:///use1-az1/i-0a":                {"i-0a", ""},
		"aws:///eu-west-1a/abc/fargate-ip-10": {},
		"aws:///eu-west-1a/i-*":               {},
		"aws:///eu-west-1a/":                  {},
		"gce://project/zone/i-0a":             {},
		"":                                    {},
	} {
		got, err := parseProviderID(&fleet.Node{ProviderID: providerID, Zone: "ap-south-2c"})
		if got != want || errors.Is(err, fleet.ErrRefused) != (want == location{}) {
			t.Errorf("%q: got %+v, %v; want %+v", providerID, got, err, want)
		}
	}
}

func TestAQueueURLGivesItsRegion(t *testing.T) {
	for url, want := range map[string]string{
		"https://sqs.eu-west-1.amazonaws.com/1/q":                 "eu-west-1",
		"https://sqs.cn-north-1.amazonaws.com.cn/1/q":             "cn-north-1",
		"https://us-east-2.queue.amazonaws.com/1/q":               "us-east-2",
		"https://vpce-0a-b1.sqs.us-west-2.vpce.amazonaws.com/1/q": "us-west-2",
		"http://127.0.0.1:5000/1/eu-west-1":                       "",
		"::":                                                      "",
	} {
		if got := queueRegion(url); got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
}
