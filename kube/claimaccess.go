package kube

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
)

// The access modes and the volume of a bound claim never change, but a claim may be replaced by another of the same name.
const (
	rememberedClaims = 5000
	claimMaxAge      = 30 * time.Minute
	// unreadClaimMaxAge is for a claim that is missing or unbound, or that we may not read.
	unreadClaimMaxAge = 10 * time.Second
)

// claimAccess is what we remember of a PersistentVolumeClaim.
type claimAccess struct {
	oneNodeOnly bool // two nodes cannot use it at once
	volume      string
	missing     bool
	denied      error // set if we may not read it
}

// readClaimAccesses returns the claims with these namespace/names. It asks the API server only for those that it does not remember.
func (c *Client) readClaimAccesses(ctx context.Context, keys []string) (map[string]claimAccess, error) {
	found := make(map[string]claimAccess, len(keys))
	var missing []string
	for _, key := range keys {
		if remembered, ok := c.claims.Get(key); ok {
			found[key] = remembered.(claimAccess)
		} else {
			missing = append(missing, key)
		}
	}
	read, errs := make([]claimAccess, len(missing)), make([]error, len(missing))
	c.Parallel(ctx, len(missing), func(ctx context.Context, i int) { read[i], errs[i] = c.readClaimAccess(ctx, missing[i]) })
	for i, key := range missing {
		if errs[i] != nil {
			return nil, errs[i]
		}
		found[key] = read[i]
	}
	return found, nil
}

func (c *Client) readClaimAccess(ctx context.Context, key string) (claimAccess, error) {
	namespace, name, _ := strings.Cut(key, "/")
	claim, err := c.getClaim(ctx, namespace, name)
	var access claimAccess
	switch {
	case err == nil:
		access.oneNodeOnly, access.volume = !shareable(claim.Spec.AccessModes), claim.Spec.VolumeName
	case errors.Is(err, fleet.ErrDenied):
		access.denied = err
	case errors.Is(err, fleet.ErrGone):
		access.missing = true
	default:
		return access, err
	}
	maxAge := claimMaxAge
	if access.volume == "" {
		maxAge = unreadClaimMaxAge
	}
	c.claims.Add(key, access, maxAge)
	return access, nil
}

func shareable(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) ||
		!slices.Contains(modes, corev1.ReadWriteOnce) && !slices.Contains(modes, corev1.ReadWriteOncePod)
}
