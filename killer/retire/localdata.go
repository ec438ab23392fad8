package retire

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

const (
	// claimsTimeout bounds the reads of a node's claims, because evictions wait for them.
	claimsTimeout = 10 * time.Second
	// unusedFor is how long a local volume still counts after its pod has gone. A
	// StatefulSet's pod is away for a moment whenever it is restarted.
	unusedFor = 5 * time.Minute
)

var localDataBackoff = backoff.Backoff{First: 5 * time.Second, Max: 2 * time.Minute}

// localData keeps State.LocalVolumes up to date. Package plan decides what follows from that list.
type localData struct {
	// checked holds the UIDs of the pods whose claims have been read.
	checked map[string]bool
	// local holds the claims that have been found to be local, whether or not their data may be lost.
	local map[string]bool
	// unusedSince is, by claim, since when no pod has used a stored volume although one could have.
	unusedSince map[string]time.Time
	polls       int
	nextPoll    time.Time
}

// claimUser is the pod that a claim is reported with.
type claimUser struct {
	pod    string
	policy fleet.DataPolicy
}

// usersOf returns a user for each claim of the pods. It prefers one that does not call its data disposable.
func usersOf(pods []fleet.Pod) map[string]claimUser {
	users := map[string]claimUser{}
	for _, pod := range pods {
		for _, claim := range pod.Claims {
			other, shared := users[claim]
			if !pod.Finished && (!shared || other.policy == fleet.DataDisposable) {
				users[claim] = claimUser{pod.Key(), pod.DataPolicy}
			}
		}
	}
	return users
}

// uncheckedClaims returns the claims of the pods that are new to us.
func (l *localData) uncheckedClaims(pods []fleet.Pod) (claims []string) {
	for _, pod := range pods {
		if !l.checked[pod.UID] && !pod.Finished {
			claims = append(claims, pod.Claims...)
		}
	}
	return claims
}

// tiesToNode reports whether a pod is known to have a local volume, so that it can run on no other node.
func (l *localData) tiesToNode(pod fleet.Pod) bool {
	return slices.ContainsFunc(pod.Claims, func(claim string) bool { return l.local[claim] })
}

// read describes the claims that are stored and those of new pods. If a cordon may have kept pods from
// coming back to the node, it adds the unscheduled pods and their claims.
func (l *localData) read(ctx context.Context, n *node, from *fleet.Node, pods []fleet.Pod) (claims map[string]fleet.Claim, unscheduled []fleet.Pod, err error) {
	ctx, cancel := n.withTimeout(ctx, claimsTimeout)
	defer cancel()
	// The pods that our own drain has evicted were checked before that.
	if ownDrain := from.Retiring() && from.State.Owned.Cordon; from.Cordoned && !ownDrain {
		unscheduled, claims, err = n.pods.UnscheduledClaims(ctx, n.name)
	}
	keys := l.uncheckedClaims(pods)
	for _, v := range from.State.LocalVolumes {
		// A claim that could not be read may be on another node, which only UnscheduledClaims checks.
		if _, found := claims[v.Claim]; !found || !v.Unreadable {
			keys = append(keys, v.Claim)
		}
	}
	if len(keys) == 0 {
		return claims, unscheduled, err
	}
	all := map[string]fleet.Claim{}
	onNode, readErr := n.pods.ReadClaims(ctx, n.name, slices.Compact(slices.Sorted(slices.Values(keys))))
	maps.Copy(all, claims)
	maps.Copy(all, onNode)
	// An error that may pass comes first, so that the caller tries again.
	if err == nil || fleet.Permanent(err) {
		err = cmp.Or(readErr, err)
	}
	return all, unscheduled, err
}

// find returns the node's local volumes. Even with an error the result has the claims that could not be read.
func (l *localData) find(ctx context.Context, n *node, from *fleet.Node, pods []fleet.Pod) ([]fleet.LocalVolume, error) {
	claims, unscheduled, err := l.read(ctx, n, from, pods)
	stored := map[string]fleet.LocalVolume{}
	for _, v := range from.State.LocalVolumes {
		stored[v.Claim] = v
	}

	var volumes []fleet.LocalVolume
	users, unusedSince := usersOf(slices.Concat(pods, unscheduled)), map[string]time.Time{}
	for _, key := range slices.Sorted(maps.Keys(claims)) {
		claim := claims[key]
		l.local[key] = claim.Local
		user, used := users[key]
		old, known := stored[key]
		// A pod's annotation speaks only for that pod, and the stored one may be away for a moment.
		if known && user.policy == fleet.DataDisposable && user.pod != old.Pod {
			user, used = claimUser{}, false
		}
		// A claim that is bound to another volume by now has been created again, for another node.
		rebound := !used && !claim.Unreadable && old.Volume != "" && old.Volume != claim.Volume
		if rebound || !claim.AtRisk(user.policy) {
			continue
		}
		// A pod that has left cannot come back to a node that is cordoned or not Ready, so that time does not count.
		if !used && !from.Cordoned && from.Ready {
			unusedSince[key] = cmp.Or(l.unusedSince[key], n.now())
		}
		if since, unused := unusedSince[key]; unused && n.now().Sub(since) >= unusedFor {
			continue
		}
		volume := fleet.LocalVolume{Pod: cmp.Or(user.pod, old.Pod), Claim: key, Volume: claim.Volume, Unreadable: claim.Unreadable}
		if known && claim.Unreadable {
			volume = old
		}
		volumes = append(volumes, volume)
	}
	l.unusedSince = unusedSince
	return volumes, err
}

// store writes the volumes if they have changed, and reports whether they have. from is the
// Node as it is stored, and marks are the rest of what to write.
func (l *localData) store(ctx context.Context, n *node, from *fleet.Node, marks fleet.Marks, volumes []fleet.LocalVolume, pods []fleet.Pod) (changed bool, err error) {
	marks.State.LocalVolumes = volumes[:min(len(volumes), fleet.MaxLocalVolumes)]
	changed = !slices.Equal(marks.State.LocalVolumes, from.State.LocalVolumes)
	if changed {
		if err := n.write(ctx, from, marks); err != nil {
			return true, err
		}
	}
	checked := map[string]bool{}
	if from.Retiring() {
		maps.Copy(checked, l.checked) // a drain passes only some of the pods
	}
	// If the volumes did not all fit, the pods have to be looked at again once there is space.
	if len(volumes) <= fleet.MaxLocalVolumes {
		for _, pod := range pods {
			checked[pod.UID] = true
		}
	}
	l.checked = checked
	return changed, nil
}

// update is for a node whose retirement can wait, so it stores nothing after an error that may pass.
func (l *localData) update(ctx context.Context, n *node, from *fleet.Node, marks fleet.Marks, pods []fleet.Pod) (changed bool, err error) {
	volumes, err := l.find(ctx, n, from, pods)
	if err != nil && !fleet.Permanent(err) {
		return false, fmt.Errorf("read its pods' volumes: %w", err)
	}
	return l.store(ctx, n, from, marks, volumes, pods)
}

// checkBeforeCordon reads all claims again, because an annotation may have changed since they were last read.
func (l *localData) checkBeforeCordon(ctx context.Context, n *node, a *Orders, pods []fleet.Pod) (changed bool, err error) {
	l.checked = nil
	return l.update(ctx, n, a.Stored, a.Node.Marks, pods)
}

// checkAhead looks at the new pods of a node that is being prepared.
func (l *localData) checkAhead(ctx context.Context, n *node, pods []fleet.Pod) (changed bool, err error) {
	latest := n.nodes.Node(n.name)
	if latest == nil || len(l.uncheckedClaims(pods)) == 0 {
		return false, nil
	}
	return l.update(ctx, n, latest, latest.Marks, pods)
}

// checkInRetirement looks at the new pods of a retiring node. While the data is protected, the retirement
// waits for a read that fails. Any other must not wait, so what cannot be read is stored as such.
// After a change, the terms have to be derived again. If the VM may have been deleted already, the stored
// volumes stay, because the result has to name them whatever has become of their claims since.
func (l *localData) checkInRetirement(ctx context.Context, n *node, pods []fleet.Pod, mayBeDeleted bool) (changed bool, err error) {
	if n.settings.ProtectsLocalData(n.Node, n.progress().Kind, n.now()) {
		return l.update(ctx, n, n.Node, n.Marks, pods)
	}
	volumes, err := l.find(ctx, n, n.Node, pods)
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	if !fleet.Permanent(err) {
		n.retrying(ctx, "read its pods' volumes", err)
	}
	if mayBeDeleted {
		volumes = slices.Concat(volumes, n.State.LocalVolumes)
		slices.SortStableFunc(volumes, func(a, b fleet.LocalVolume) int { return strings.Compare(a.Claim, b.Claim) })
		volumes = slices.CompactFunc(volumes, func(a, b fleet.LocalVolume) bool { return a.Claim == b.Claim })
	}
	return l.store(ctx, n, n.Node, n.Marks, volumes, pods)
}

// poll finds out whether the stored volumes still keep the node. It returns when to do
// so again, or zero if there are none.
func (l *localData) poll(ctx context.Context, n *node) (time.Time, error) {
	latest := n.nodes.Node(n.name)
	if latest == nil || len(latest.State.LocalVolumes) == 0 {
		l.polls, l.nextPoll = 0, time.Time{}
		return time.Time{}, nil
	}
	if n.now().Before(l.nextPoll) {
		return l.nextPoll, nil
	}
	l.polls++
	l.nextPoll = n.now().Add(localDataBackoff.Delay(l.polls))
	pods, err := n.pods.PollPods(ctx, n.name)
	if err != nil {
		return l.nextPoll, fmt.Errorf("list its pods: %w", err)
	}
	_, err = l.update(ctx, n, latest, latest.Marks, pods)
	return l.nextPoll, err
}

// withLostData adds to the message and the disruptions of a retirement that has deleted a VM with these volumes.
func withLostData(message string, disruptions []fleet.Disruption, volumes []fleet.LocalVolume) (string, []fleet.Disruption) {
	var lost, unreadable []string
	for _, v := range volumes {
		disruptions = withDisruptions(disruptions, []fleet.Disruption{{Reason: fleet.ReasonLocalData, Block: fleet.Block{Pod: v.Pod}}})
		name := "claim " + v.Claim + " of pod " + v.Pod
		if v.Unreadable {
			unreadable = append(unreadable, name)
		} else {
			lost = append(lost, name)
		}
	}
	sentence := func(title string, names []string) string {
		switch {
		case len(names) == 0:
			return ""
		case len(names) > fleet.MaxDisruptions:
			return fmt.Sprintf(". %s: %s, and %d more", title, strings.Join(names[:fleet.MaxDisruptions], ", "), len(names)-fleet.MaxDisruptions)
		}
		return ". " + title + ": " + strings.Join(names, ", ")
	}
	return message + sentence("Local data was lost", lost) + sentence("Data was lost if these volumes, which could not be read, were local", unreadable), disruptions
}
