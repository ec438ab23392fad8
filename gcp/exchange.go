package gcp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
)

const (
	// maxAnswer is far above a page of VMs, once long strings are left out.
	maxAnswer = 32 << 20
	// maxString is far above any name, message or page token.
	maxString = 4 << 10
)

// exchange carries one request, and makes up for what the SDK lacks: its lists
// ignore their context, it has no field masks, and it holds an answer whole.
type exchange struct {
	ctx    context.Context
	fields string // "" for all
	next   http.RoundTripper
}

func (e *exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(e.ctx)
	// Google compresses only for a user agent that has the word gzip in it.
	req.Header.Set("User-Agent", "node-recycler (gzip)")
	if e.fields != "" {
		query := req.URL.Query()
		query.Set("fields", e.fields)
		query.Set("prettyPrint", "false")
		req.URL.RawQuery = query.Encode()
	}
	resp, err := e.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	var slim slimJSON
	_, err = io.Copy(&slim, resp.Body)
	_ = resp.Body.Close()
	if err != nil {
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(slim.kept)), int64(len(slim.kept))
	return resp, nil
}

// slimJSON keeps the JSON that is written to it, with long strings emptied.
// A mask cannot ask for one metadata item alone, and beside created-by each GKE
// VM carries its start-up scripts, which would make a page tens of megabytes.
type slimJSON struct {
	kept     []byte
	start    int // of the current string in kept
	length   int // of the current string so far
	inString bool
	escaped  bool
}

func (s *slimJSON) Write(p []byte) (int, error) {
	for _, b := range p {
		switch {
		case b == '"' && !s.escaped:
			s.inString = !s.inString
			s.start, s.length = len(s.kept)+1, 0
		case s.inString:
			s.escaped = b == '\\' && !s.escaped
			if s.length++; s.length > maxString {
				s.kept = s.kept[:s.start]
				continue
			}
		}
		s.kept = append(s.kept, b)
	}
	if len(s.kept) > maxAnswer {
		return 0, fmt.Errorf("it is larger than the limit of %d MiB", maxAnswer>>20)
	}
	return len(p), nil
}
