package aws

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

const (
	metadataTimeout = 2 * time.Second
	maxMetadata     = 1 << 20
)

// Feeds returns the sources of the instance metadata service. They use IMDSv2
// only, need no credentials, and contact nothing until they are watched.
func (*Cloud) Feeds() (feeds []fleet.Feed) {
	client := sync.OnceValues(newMetadataClient)
	for _, k := range keys {
		feeds = append(feeds, fleet.Feed{Name: k.feed, Watch: (&poller{key: k, client: client}).watch})
	}
	return feeds
}

func newMetadataClient() (*imds.Client, error) {
	env, err := config.NewEnvConfig()
	if err != nil {
		return nil, fmt.Errorf("read the AWS SDK's variables: %w", err)
	}
	cfg := sdk.Config{
		ConfigSources: []any{env},
		Retryer:       retryOnce, // the retry also renews a token that was rejected
		// A transport of its own, because HTTP_PROXY must not apply.
		HTTPClient: &http.Client{
			Transport:     &http.Transport{},
			Timeout:       metadataTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	return imds.NewFromConfig(cfg, func(o *imds.Options) { o.EnableFallback = sdk.FalseTernary }), nil
}

// poller reads one key at intervals.
type poller struct {
	key
	client  func() (*imds.Client, error)
	notices []fleet.Notice
	absent  bool // the last poll found that the key does not exist
}

func (p *poller) watch(ctx context.Context, report func([]fleet.Notice, error)) {
	for notices, err := p.poll(ctx); ctx.Err() == nil; notices, err = p.poll(ctx) {
		report(notices, err)
		backoff.Sleep(ctx, p.every)
	}
}

func (p *poller) poll(ctx context.Context) ([]fleet.Notice, error) {
	wasAbsent := p.absent
	p.absent = false
	body, err := p.get(ctx, p.path)
	if statusOf(err) == http.StatusNotFound {
		// A 404 means "no notice" only if the server does return the instance's other keys.
		if !wasAbsent {
			if _, err := p.get(ctx, "instance-id"); err != nil {
				return nil, err
			}
		}
		p.notices, p.absent = nil, true
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	notices, err := p.parse(p.notices, body)
	if err != nil {
		return nil, fmt.Errorf("parse instance metadata %s: %w", p.path, err)
	}
	p.notices = notices
	return notices, nil
}

func (p *poller) get(ctx context.Context, path string) ([]byte, error) {
	client, err := p.client()
	if err != nil {
		return nil, err
	}
	out, err := client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		return nil, fmt.Errorf("read instance metadata %s (the agent needs the host's network, and IMDSv2 enabled): %w", path, err)
	}
	defer func() { _ = out.Content.Close() }()
	body, err := io.ReadAll(io.LimitReader(out.Content, maxMetadata+1))
	if err != nil {
		return nil, fmt.Errorf("read instance metadata %s: %w", path, err)
	}
	if len(body) > maxMetadata {
		return nil, fmt.Errorf("instance metadata %s is over the limit of %d bytes", path, maxMetadata)
	}
	return body, nil
}
