package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"node-recycler/internal/chartvalues"
	"node-recycler/internal/input"
)

// maxChartValues leaves room for the other values of a parent chart.
const maxChartValues = 4 << 20

// chartVariables are the variables that the chart sets, by the value that they come from.
var chartVariables = map[string]string{
	"whitelistHours": whitelist, "blacklistHours": blacklist, "avoidHours": avoid, "timezone": timezone,
	"dryRun": "DRY_RUN", "drainTimeout": "DRAIN_TIMEOUT", "interval": "INTERVAL", "logFormat": "ESTAFETTE_LOG_FORMAT", "queueURL": "QUEUE_URL",
	"webhook.url": "WEBHOOK_URL", "webhook.headers": "WEBHOOK_HEADERS", "webhook.proxy": "WEBHOOK_PROXY", "webhook.template": "WEBHOOK_TEMPLATE",
	"alerts.alertmanagerURL": "ALERTMANAGER_URL", "alerts.prometheusURL": "PROMETHEUS_URL", "alerts.headers": "ALERTS_HEADERS",
}

// LoadChartValues works out the settings that the chart gives the controller for a
// values file. key is where in the file the values are, such as "spec.values". If it
// is empty, they are under the chart's name or else at the top. It refuses whatever Helm
// would refuse, and whatever the controller or the agent would. Every error is bad input.
func LoadChartValues(name string, text io.Reader, key string) (*Config, error) {
	root, err := parseAsHelm(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	c := chartReader{reader: reader{source: name, paths: map[*yaml.Node]string{}}}
	c.recordPaths(root, "")
	if err := c.findValues(root, key); err != nil {
		return nil, err
	}
	args, argsErr := c.extraArgs()
	env, envErr := c.env("extraEnv")
	agentEnv, agentErr := c.env("agent.extraEnv")
	variables, variablesErr := c.variables()
	file, fileErr := c.config()
	if err := errors.Join(argsErr, envErr, agentErr, variablesErr, fileErr); err != nil {
		return nil, err
	}
	if err := checkEmptyFlags(args, c.hasConfig() || env.values[configFile].text != ""); err != nil {
		return nil, fmt.Errorf("%s: %w", c.at(lookup(c.values, "extraArgs")), err)
	}
	placeholders, err := c.checkAsHelm()
	if err != nil {
		return nil, err
	}
	if _, err := build(agentEnv); err != nil {
		return nil, err
	}
	given := args.overAndWarn(env).overAndWarn(variables).overAndWarn(file).over(placeholders)
	given.warnings = append(given.warnings, agentEnv.warnings...)
	if other, ok := given.values[configFile]; ok && other.text == "" {
		given.warnings = append(given.warnings, other.origin+" is empty, so the controller reads no settings file and ignores config")
	} else if ok {
		given.warnings = append(given.warnings, other.origin+" names a file in the pod, which is not checked, and which is read in place of config")
	}
	if len(root.Content) == 0 {
		given.warnings = append(given.warnings, "there is nothing in "+name+", so the defaults apply")
	}
	cfg, err := resolve(given, layer{})
	if err != nil {
		return nil, errors.New(given.inChartTerms(err.Error(), true))
	}
	cfg.fromChartValues = true
	return cfg, nil
}

// parseAsHelm uses the library that Helm uses, so that "<<", "off" and "010" mean what
// they mean there. That loses the line numbers.
func parseAsHelm(text io.Reader) (*yaml.Node, error) {
	data, err := readText(text, maxChartValues)
	if err != nil {
		return nil, err
	}
	if before, _, found := bytes.Cut(data, []byte(string(utf8.RuneError))); found {
		return nil, fmt.Errorf("line %d has a byte that is not UTF-8, which Helm refuses; save the file as UTF-8", 1+bytes.Count(before, []byte("\n")))
	}
	// Helm's library would ignore a second document, and its errors may quote a secret.
	root, err := onlyDocument(data)
	if err != nil {
		return nil, err
	}
	if root == nil {
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	}
	data, err = helmyaml.YAMLToJSON(data)
	if err != nil {
		return nil, errors.New(`it is not YAML that Helm can read; put quotes around any value that starts with "{{" or another sign`)
	}
	root, err = onlyDocument(data)
	if root == nil && err == nil {
		err = errors.New(`its first document is empty; remove the "---"`)
	}
	return root, err
}

// chartReader reads the chart's values as its templates do.
type chartReader struct {
	reader
	values *yaml.Node
	// subchart means that the values are under a top-level key, as in a parent chart's file.
	subchart bool
}

// recordPaths gives a key the path of its mapping, because a mistyped key may include a secret.
func (c *chartReader) recordPaths(n *yaml.Node, path string) {
	c.paths[n] = fmt.Sprintf("%.200s", strings.TrimPrefix(path, "."))
	for i, child := range n.Content {
		switch {
		case n.Kind == yaml.SequenceNode:
			c.recordPaths(child, fmt.Sprintf("%s[%d]", c.paths[n], i))
		case i%2 == 0:
			c.recordPaths(child, c.paths[n])
		default:
			c.recordPaths(child, c.paths[n]+"."+n.Content[i-1].Value)
		}
	}
}

// lookup returns the value at a path such as "webhook.url", or nil if it is missing or null.
func lookup(n *yaml.Node, path string) *yaml.Node {
	if n.Kind != yaml.MappingNode {
		return nil
	}
	key, rest, nested := strings.Cut(path, ".")
	for pair := range slices.Chunk(n.Content, 2) {
		if pair[0].Value == key && nested {
			return lookup(pair[1], rest)
		} else if pair[0].Value == key && !isNull(pair[1]) {
			return pair[1]
		}
	}
	return nil
}

func (c *chartReader) findValues(root *yaml.Node, key string) error {
	if key != "" {
		root = lookup(root, key)
		if root == nil {
			return fmt.Errorf("%s has nothing under %s; check --values-key", c.source, input.Quote(key))
		}
	}
	c.values = cmp.Or(lookup(root, chartvalues.Name), root)
	c.subchart = c.values != root || key != "" && !strings.Contains(key, ".")
	if c.values.Kind != yaml.MappingNode {
		return fmt.Errorf(`%s: expected "key: value", with a space after the colon`, c.at(c.values))
	}
	return nil
}

// variables reads the values that the chart turns into variables.
func (c *chartReader) variables() (layer, error) {
	l := layer{values: map[string]value{}}
	if n := lookup(c.values, "webhook.existingSecret"); n != nil && n.Value != "" {
		// The URL is in the cluster. This one stands for it, so that the template is still checked.
		l.values["WEBHOOK_URL"] = value{"https://example.invalid", c.at(n), fromVariable}
	}
	for _, path := range slices.Sorted(maps.Keys(chartVariables)) {
		n, name, read := lookup(c.values, path), chartVariables[path], scalar
		if n == nil {
			continue
		}
		if name == "WEBHOOK_HEADERS" || name == "ALERTS_HEADERS" {
			read = flattenHeaders
		}
		switch text, err := read(n); {
		case err != nil:
			return l, fmt.Errorf("%s: %w", c.at(n), err)
		case text == "", path == "dryRun" && text == "false":
			continue
		case path == "logFormat" && text == "text":
			l.values["LOG_FORMAT"] = value{text, c.at(n), fromVariable}
		default:
			l.values[name] = value{text, c.at(n), fromVariable}
		}
	}
	return l, nil
}

// env reads the map of variables at a path.
func (c *chartReader) env(path string) (layer, error) {
	n := lookup(c.values, path)
	if n == nil {
		return layer{}, nil
	}
	if n.Kind != yaml.MappingNode {
		return layer{}, fmt.Errorf(`%s is a map; write "NAME: value" for each variable`, c.at(n))
	}
	env := map[string]string{}
	for pair := range slices.Chunk(n.Content, 2) {
		text, err := scalar(pair[1])
		if err != nil {
			return layer{}, fmt.Errorf("%s: %w", c.at(pair[1]), err)
		}
		env[pair[0].Value] = text
	}
	l := readVariables(func(name string) string { return env[name] })
	for name, v := range l.values {
		l.values[name] = value{v.text, c.at(n) + "." + name, fromExtraEnv}
	}
	return l, nil
}

func (c *chartReader) extraArgs() (layer, error) {
	n := lookup(c.values, "extraArgs")
	if n == nil {
		return layer{}, nil
	}
	if n.Kind != yaml.SequenceNode {
		return layer{}, fmt.Errorf(`%s is a list; start each flag with "- "`, c.at(n))
	}
	var args []string
	for _, arg := range n.Content {
		if _, err := scalar(arg); err != nil {
			return layer{}, fmt.Errorf("%s: %w", c.at(arg), err)
		}
		args = append(args, arg.Value)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	AddFlags(flags)
	if err := input.CheckRepeats(flags, args); err != nil {
		return layer{}, fmt.Errorf("%s: %w", c.at(n), err)
	}
	// An argument is not quoted, because it may be a secret.
	switch err := flags.Parse(args); {
	case err != nil:
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
			err = fmt.Errorf("unknown flag %s", input.Quote(withoutValue(unknown.GetSpecifiedName())))
		}
		return layer{}, fmt.Errorf(`%s: %w; write each as --name=value, with a name from "node-recycler run --help"`, c.at(n), err)
	case flags.NArg() > 0:
		return layer{}, fmt.Errorf("%s[%d] is not a flag; write each as --name=value, in quotes if it has a comma", c.at(n), slices.Index(args, flags.Arg(0)))
	}
	l := readFlags(flags)
	for name, v := range l.values {
		l.values[name] = value{v.text, c.at(n) + " " + v.origin, fromFlag}
	}
	return l, nil
}

// hasConfig reports whether the chart mounts a settings file, and names it in CONFIG_FILE.
func (c *chartReader) hasConfig() bool {
	n := lookup(c.values, "config")
	return n != nil && (n.Value != "" || len(n.Content) > 0)
}

// config reads the settings file, which the values hold as a map or as text.
func (c *chartReader) config() (layer, error) {
	n := lookup(c.values, "config")
	if n == nil {
		return layer{}, nil
	}
	if n.Kind != yaml.ScalarNode {
		return c.document(n)
	}
	var root *yaml.Node
	data, err := readText(strings.NewReader(n.Value), maxFile)
	if err == nil {
		root, err = parseYAML(data)
	}
	if err != nil {
		return layer{}, fmt.Errorf("%s: %w", c.at(n), err)
	}
	if root == nil {
		return layer{}, nil
	}
	c.recordPaths(root, c.paths[n])
	return c.document(root)
}
