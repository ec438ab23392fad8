package cli

import (
	"context"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/input"
)

// connect looks for the controller. It is not an error if there is none.
func (a *app) connect(ctx context.Context, cfg *config.Config) (*admin.Installation, error) {
	client, err := controller.Connect(cfg, nil, nil)
	if err != nil {
		return nil, err
	}
	in, err := client.Find(ctx, cfg, controller.NodeReader)
	if err == nil && in.SettingsErr != nil {
		a.warn("the controller's settings cannot be read, so this output may differ from what it does: " + in.SettingsErr.Error())
	}
	return in, err
}

// connectToController is connect for a command that needs a controller.
func (a *app) connectToController(ctx context.Context, cfg *config.Config) (*admin.Installation, error) {
	if cfg.DryRun {
		return nil, input.Errorf("DRY_RUN is set, and this command has no dry run; unset it, or pass --dry-run=false")
	}
	in, err := a.connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return in, in.NotFound
}
