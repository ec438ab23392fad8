package controller

import (
	"context"

	"node-recycler/internal/alerts"
	"node-recycler/internal/fleet"
)

// alertReader returns killer.Options.ReadAlerts.
func (c *controller) alertReader() func(context.Context) fleet.Alerts {
	client := alerts.New(c.cfg.Alerts)
	if client == nil {
		return nil
	}
	return client.Read
}
