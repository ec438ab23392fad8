package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/input"
)

// withConfig loads the settings and calls run, which must show their warnings itself.
func (a *app) withConfig(run func(ctx context.Context, cfg *config.Config, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		getenv := a.getenv
		if cmd.Name() != defaultCommand && cmd.Name() != "check" {
			getenv = config.WithoutAlertsServer(getenv)
		}
		cfg, err := config.Load(cmd.Flags(), getenv)
		if err != nil {
			return err
		}
		a.started = true
		return run(cmd.Context(), cfg, args)
	}
}

// withSettings completes a command that takes settings, and already has its own flags.
func withSettings(cmd *cobra.Command, groups []config.Group, extraSettings ...string) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Flags().SortFlags = false
	addSettings(cmd, groups, extraSettings)
	return cmd
}

// addSettings adds a flag for every setting. Help shows only those of groups, and extraSettings.
func addSettings(cmd *cobra.Command, groups []config.Group, extraSettings []string) {
	flags := cmd.Flags()
	config.AddFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) {
		if group := config.GroupOf(f); group != "" {
			f.Hidden = !slices.Contains(groups, group) && !slices.Contains(extraSettings, f.Name)
		}
	})
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if _, err := input.Bool(args[0]); err == nil {
		return fmt.Errorf("%s is not an argument; join it to its flag, as in --dry-run=%s", input.Quote(args[0]), args[0])
	}
	return fmt.Errorf("%s takes no arguments, but got %s; put quotes around a value that has spaces", cmd.Name(), input.Quote(args[0]))
}

// flagError adds a suggestion to pflag's message.
func flagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		if nearest := input.Nearest(strings.ReplaceAll(unknown.GetSpecifiedName(), "_", "-"), names); nearest != "" {
			return fmt.Errorf("%w; did you mean --%s?", err, nearest)
		}
	} else if ok {
		// pflag would quote the rest of the word, which may be a secret.
		err = fmt.Errorf("unknown flag: -%s (a long flag takes two dashes)", unknown.GetSpecifiedName())
	}
	return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
}

// jsonOutput is the -o flag: true for "-o json".
type jsonOutput bool

func (o *jsonOutput) addTo(flags *pflag.FlagSet) {
	flags.VarP(o, "output", "o", "how to print the result")
}

func (o *jsonOutput) Type() string { return "text|json" }

func (o *jsonOutput) String() string {
	if *o {
		return "json"
	}
	return ""
}

func (o *jsonOutput) Set(text string) error {
	switch strings.ToLower(input.Trim(text)) {
	case "json":
		*o = true
	case "text", "table", "wide":
		*o = false
	default:
		return errors.New("write text or json")
	}
	return nil
}

// defaultTimeout is longer than a change of leader takes.
const defaultTimeout = 30 * time.Second

// durationFlag is a positive duration, in the same forms as in the settings.
type durationFlag time.Duration

func (d *durationFlag) Type() string   { return "duration" }
func (d *durationFlag) String() string { return input.FormatDuration(time.Duration(*d)) }

func (d *durationFlag) Set(text string) error {
	value, err := input.Duration(text)
	if err == nil && value == 0 {
		err = errors.New("write more than 0, or leave the flag out")
	}
	*d = durationFlag(value)
	return err
}

// timeFlag is the text of a time, which can be read only once the controller's time zone is known.
// It refuses an empty text, so that a script's unset variable is noticed.
type timeFlag string

func (t *timeFlag) Type() string   { return "time" }
func (t *timeFlag) String() string { return string(*t) }

func (t *timeFlag) Set(text string) error {
	*t = timeFlag(input.Trim(text))
	if *t == "" {
		return errors.New("write a time, or leave the flag out")
	}
	return nil
}

func addTimeout(flags *pflag.FlagSet, timeout *time.Duration) {
	*timeout = defaultTimeout
	flags.Var((*durationFlag)(timeout), "timeout", "how long to wait for the controller to acknowledge")
}

// parseTime reads the value of a flag such as --from on the wall clock of zone. Empty is now.
func (a *app) parseTime(zone *time.Location, flag, text string) (time.Time, error) {
	now := a.now().UTC().Truncate(time.Second)
	if input.Trim(text) == "" {
		return now, nil
	}
	t, err := input.Time(text, now, zone)
	if err != nil {
		return t, input.Errorf("%s: %w", flag, err)
	}
	return t, nil
}

// warn shows warnings on standard error, so that they stay out of the result.
func (a *app) warn(warnings ...string) {
	for _, w := range warnings {
		printf(a.stderr, "warning: %s\n", escape(w))
	}
}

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
	if in.DryRun != nil {
		return nil, input.Errorf("the controller is in a dry run, so it would not act on this command")
	}
	return in, in.NotFound
}
