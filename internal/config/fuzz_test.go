package config

import (
	"bytes"
	"testing"

	"node-recycler/internal/input"
)

// fromText reads a file as Load does, without the disk.
func fromText(data []byte) (*Config, error) {
	text, err := input.ReadText(bytes.NewReader(data), maxFile)
	if err != nil {
		return nil, err
	}
	given, err := (&reader{source: "config.yaml"}).read(text)
	if err != nil {
		return nil, err
	}
	return resolve(given, layer{})
}

// Commands plan with the settings that the controller publishes, so those have to mean what its file meant.
func FuzzAnAcceptedFilePlansTheSameOncePublished(f *testing.F) {
	for _, seed := range []string{
		poolsFile,
		"minAge:\u00a01h # caf\xe9\nwhitelistHours:\n- Sat\n- Mon 09:00-12:00",
		"DRAIN_TIMEOUT: &t 90\nmin-gap: *t\ntimezone: Europe/Berlin\navoidHours: ['Sun', '0 8 * * 1-5 for 2h']",
		"filters: {pool: [a, b], team: c}\nnodeSelector: ['!gpu', {zone: a}]\nmaxUnavailable: 25%\nmaxAge: 7d",
		"webhookUrl: https://example.com/hook\nwebhookHeaders: {A: 010}\n---\n",
		"\xff\xfer\x00e\x00p\x00a\x00i\x00r\x00:\x00 \x00y\x00",
	} {
		f.Add([]byte(seed))
	}
	defaults, err := fromText(nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Add([]byte(defaults.Publish()))
	f.Fuzz(func(t *testing.T, data []byte) {
		want, err := fromText(data)
		if err != nil {
			return
		}
		published := want.Publish()
		got, err := defaults.WithPublished(published)
		if err != nil {
			t.Fatalf("%v, in:\n%s", err, published)
		}
		if d := diff(&Config{Plan: want.Plan}, &Config{Plan: got.Plan}); d != "" {
			t.Errorf("the settings for planning differ:\n%s", d)
		}
		if labels := (env{"pool": "a", "team": "c", "accelerator": "t4"}); got.Scope(labels) != want.Scope(labels) {
			t.Errorf("the scope is %+v, want %+v", got.Scope(labels), want.Scope(labels))
		}
	})
}
