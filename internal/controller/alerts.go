package controller

import (
	"context"

	"node-recycler/internal/fleet"
)

// alertReader returns killer.Options.ReadAlerts.
func (c *controller) alertReader() func(context.Context) fleet.Alerts { return nil }
