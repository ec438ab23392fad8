package admin

import (
	"context"
	"errors"
	"fmt"

	"node-recycler/internal/fleet"
)

// claimInUse is a claim of a pod on a managed node.
type claimInUse struct {
	node, pod, claim string
	podPolicy        fleet.DataPolicy
}

func claimsInUse(node string, pods []fleet.Pod) (claims []claimInUse) {
	for _, pod := range pods {
		for _, claim := range pod.Claims {
			claims = append(claims, claimInUse{node, pod.Key(), claim, pod.DataPolicy})
		}
	}
	return claims
}

// checkLocalVolumes names each local volume that keeps a managed node's VM from being deleted.
func (c Client) checkLocalVolumes(ctx context.Context, used []claimInUse) (findings []fleet.Finding) {
	claims, errs := make([]fleet.Claim, len(used)), make([]error, len(used))
	c.Parallel(ctx, len(used), func(ctx context.Context, i int) { claims[i], errs[i] = c.ReadClaim(ctx, used[i].node, used[i].claim) })
	var failures []error
	for i, use := range used {
		if errs[i] != nil {
			failures = append(failures, errs[i])
			continue
		}
		if claims[i].AtRisk(use.podPolicy) {
			volume := fleet.LocalVolume{Pod: use.pod, Claim: use.claim}
			findings = append(findings, fleet.Finding{
				Verdict: fleet.Warning, Subject: "local volume: " + use.claim, Fix: volume.Advice(),
				Detail: "pod " + use.pod + " has data on managed node " + use.node + ", so that node is not recycled (LocalData). The data is lost if the cloud takes the VM",
			})
		}
	}
	if len(failures) > 0 {
		fix := "run the check again"
		if errors.Is(failures[0], fleet.ErrDenied) {
			fix = "run the check with the rights to get persistentvolumeclaims and persistentvolumes"
		}
		findings = append(findings, fleet.Finding{
			Verdict: fleet.Warning, Subject: "local volumes", Detail: fmt.Sprintf("%d of %d were not checked: %v", len(failures), len(used), failures[0]),
			Fix: fix,
		})
	}
	if len(findings) == 0 {
		return []fleet.Finding{{Verdict: fleet.OK, Subject: "local volumes", Detail: "none keeps a managed node from being recycled"}}
	}
	return findings
}
