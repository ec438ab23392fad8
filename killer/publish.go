package killer

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
)

const (
	// publishEvery is the least time between two writes, and how long a problem has to last before it is published.
	publishEvery = 5 * time.Second
	// newTextsEvery is how often a write is made only because the text of an error has changed.
	newTextsEvery = 5 * time.Minute
)

// publisher stores in the ledger the problems and the alerts that only the leader knows of, for the commands and a standby to show.
type publisher struct {
	*retire.Options

	// seen are the problems that the last step found, at seenAt.
	seen              map[string]fleet.Problems
	seenAt, writtenAt time.Time
}

// mayBeOutdated reports whether the published problems have to be compared with the leader's own.
func mayBeOutdated(changes plan.Changes) bool {
	published := changes.Ledger.Published
	return len(published.Groups) > 0 || !published.Alerts.Equal(changes.Alerts) ||
		slices.ContainsFunc(changes.Nodes, func(c plan.Change) bool { return c.Findings.HasProblem() })
}

func (p *publisher) step(ctx context.Context) (time.Time, error) {
	now, ledger := p.Now(), p.Ledger.Ledger()
	if ledger.Damage != "" {
		return queue.Finished, nil // the plan warns of that
	}
	if next := p.seenAt.Add(publishEvery); now.Before(next) {
		return next, nil
	}
	cluster := p.Cluster()
	found := cluster.Problems()
	lasting := maps.Clone(found)
	maps.DeleteFunc(lasting, func(key string, _ fleet.Problems) bool { return p.seen[key] == fleet.Problems{} })
	p.seen, p.seenAt = found, now

	next := queue.Finished
	if len(lasting) < len(found) {
		next = now.Add(publishEvery)
	}
	published := fleet.Publish(lasting)
	published.Alerts = cluster.Alerts
	if cluster.Alerts.Pending {
		published.Alerts = ledger.Published.Alerts
	}
	sameGroups := reflect.DeepEqual(published.Groups, ledger.Published.Groups)
	sameButForTexts := maps.EqualFunc(lasting, ledger.Published.ByKey(), func(a, b fleet.Problems) bool { return a.InGeneral() == b.InGeneral() })
	if published.Alerts.Equal(ledger.Published.Alerts) && (sameGroups || sameButForTexts && now.Sub(p.writtenAt) < newTextsEvery) {
		return next, nil
	}
	err := p.Ledger.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Published = published })
	p.Events.Retrying(ctx, nil, "update the ConfigMap", err)
	if err == nil {
		p.writtenAt = now
	}
	return next, err
}
