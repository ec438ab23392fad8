package chart

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"node-recycler/internal/config"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
)

func TestThePlaceholdersImageAndPriorityClass(t *testing.T) {
	t.Parallel()
	const image, ours = "node-recycler:0.3.0", "node-recycler-placeholder.ops"
	for values, want := range map[string]struct {
		config.Placeholders
		Created bool
	}{
		``: {config.Placeholders{Image: image, PriorityClass: ours}, true},
		`placeholders: {priorityClass: {name: mine}}`:                                     {config.Placeholders{Image: image, PriorityClass: "mine"}, false},
		`placeholders: {priorityClass: {name: mine, create: true}}`:                       {config.Placeholders{Image: image, PriorityClass: "mine"}, true},
		`placeholders: {priorityClass: {create: false}}`:                                  {config.Placeholders{Image: image}, false},
		`priorityClass: {create: false}`:                                                  {config.Placeholders{Image: image}, false},
		`{priorityClass: {create: false}, placeholders: {priorityClass: {create: true}}}`: {config.Placeholders{Image: image, PriorityClass: ours}, true},
		`config: {placeholderImage: pause, placeholderPriorityClass: mine}`:               {config.Placeholders{Image: "pause", PriorityClass: "mine"}, false},
		`config: {makeRoom: false}`:                                                       {config.Placeholders{Image: image}, false},
	} {
		m := helm.Render(t, values)
		assert.Equal(t, values, settings(t, controller(t, m)).Placeholders, want.Placeholders)
		created := slices.ContainsFunc(helm.All[schedulingv1.PriorityClass](t, m, "PriorityClass"), func(c *schedulingv1.PriorityClass) bool {
			return c.Value == -10 && c.Name == want.PriorityClass && *c.PreemptionPolicy == corev1.PreemptNever
		})
		assert.Equal(t, values+": the class is created", created, want.Created)
	}
}

func TestTheRightsToCreateAndPatchPodsFollowTheSettings(t *testing.T) {
	t.Parallel()
	type rights struct{ Create, Patch bool }
	file := func(text string) string { return "config: |\n  " + strings.ReplaceAll(text, "\n", "\n  ") }
	for values, want := range map[string]rights{
		``: {true, true},
		`config: {makeRoom: false, startFirst: false}`:                                                  {},
		`config: {makeRoom: 0, startFirst: 1}`:                                                          {Patch: true},
		`config: {makeRoom: ~, startFirst: ~, pools: ~}`:                                                {true, true},
		`config: {startFirst: off, pools: [{name: a, selector: b, makeRoom: false, startFirst: "no"}]}`: {Create: true},
		`config: {makeRoom: "off", startFirst: false, pools: [{name: a, selector: b}, {name: c, selector: d, makeRoom: "Y", startFirst: Enabled}]}`: {true, true},
		`{config: {startFirst: false}, extraEnv: {MAKE_ROOM: Disabled, START_FIRST: " 'T' "}}`:                                                      {Patch: true},
		`{config: {startFirst: true}, extraEnv: {START_FIRST: "false"}}`:                                                                            {Create: true},
		`{config: {startFirst: false}, extraEnv: {START_FIRST: " "}}`:                                                                               {Create: true},
		`{config: {startFirst: false}, extraArgs: [--make-room=false, --start-first]}`:                                                              {Patch: true},
		file("MAKE_ROOM: no\n--start-first: “no”"):                                                                                                  {},
		file("START_FIRST: no\nPOOLS:\n- {name: a, selector: b, Start First: ON}"):                                                                  {true, true},
	} {
		t.Run(values, func(t *testing.T) {
			t.Parallel()
			text := testenv.Must(helm.Template(t, values))(t)
			m := helm.Parse(t, text)
			load(t, controller(t, m))
			has := granted(t, m, "ops", "node-recycler")
			assert.Equal(t, "rights", rights{slices.Contains(has, "create pods (local)"), slices.Contains(has, "patch pods")}, want)
			assert.Equal(t, "policies", rights{strings.Contains(text, "may create only"), strings.Contains(text, "may change only")}, want)
		})
	}
}
