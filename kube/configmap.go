package kube

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

// The ConfigMap's label, and its keys. Each key has one writer.
const (
	ControllerLabel = fleet.Prefix + "controller"

	stateKey    = "state"
	steeringKey = "steering"
	SettingsKey = "settings"
)

// A ConfigMap holds 1 MiB, which these share.
const (
	// MaxLedger is the most bytes of ledger: about 2,000 awaited replacements.
	MaxLedger   = 768 << 10
	maxSettings = 192 << 10
	maxSteering = 8 << 10
)

// storedLedger is the ConfigMap, trimmed.
type storedLedger struct {
	ledger  fleet.Ledger
	text    string
	version string
}

func (s *storedLedger) same(other *storedLedger) bool {
	return s.text == other.text && s.ledger.Steering.ID == other.ledger.Steering.ID
}

func readLedger(o metav1.Object) *storedLedger {
	cm := o.(*corev1.ConfigMap)
	s := &storedLedger{text: cm.Data[stateKey], version: cm.ResourceVersion}
	if s.text != "" {
		var err error
		if s.ledger, err = fleet.DecodeLedger(s.text); err != nil {
			s.ledger = fleet.Ledger{Damage: fmt.Sprintf(
				`key %q of ConfigMap %s cannot be read (%v). To start afresh, forgetting awaited replacements and owed lifecycle actions: kubectl -n %s patch configmap %s -p '{"data":{%q:null}}'`,
				stateKey, keyOf(cm), err, cm.Namespace, cm.Name, stateKey)}
		}
	}
	s.ledger.Steering = fleet.DecodeSteering(cm.Data[steeringKey])
	return s
}

// ReadLedger reads the ledger once. It is empty if there is no ConfigMap.
func (c *Client) ReadLedger(ctx context.Context) (fleet.Ledger, error) {
	cm, err := c.getConfigMap(ctx)
	if err != nil {
		return fleet.Ledger{}, ignoreGone(err)
	}
	return readLedger(cm).ledger, nil
}

// Steer stores a pause or a resume, and returns the ID that Ledger.AckedSteering will
// echo. It fails with fleet.ErrGone if no controller has made the ConfigMap.
func (c *Client) Steer(ctx context.Context, s fleet.Steering) (id string, err error) {
	text, err := fleet.EncodeSteering(s)
	if err != nil {
		return "", err
	}
	if len(text) > maxSteering {
		return "", fmt.Errorf("%w: the reason is longer than the limit of %d KiB", fleet.ErrRefused, maxSteering>>10)
	}
	if _, err := c.patchConfigMap(ctx, patch{Data: edits{steeringKey: &text}}); err != nil {
		return "", err
	}
	return text, nil
}

// PublishSettings stores the settings for commands to find, and creates the
// ConfigMap if need be. It writes nothing if they are there already.
func (c *Client) PublishSettings(ctx context.Context, text string) error {
	if len(text) > maxSettings {
		return fmt.Errorf("publish the settings: %w: they are larger than the limit of %d KiB", fleet.ErrRefused, maxSettings>>10)
	}
	return onConflict(ctx, func() error {
		cm, err := c.getConfigMap(ctx)
		switch {
		case errors.Is(err, fleet.ErrGone):
			_, err = c.createConfigMap(ctx, SettingsKey, text)
		case err == nil && (cm.Data[SettingsKey] != text || cm.Labels[ControllerLabel] != "true"):
			_, err = c.patchConfigMap(ctx, patch{
				Metadata: patchMetadata{Labels: edits{ControllerLabel: new("true")}},
				Data:     edits{SettingsKey: &text},
			})
		}
		return err
	})
}

func (c *Client) ledgerKey() string { return c.namespace + "/" + Name }

func (c *Client) getConfigMap(ctx context.Context) (*corev1.ConfigMap, error) {
	return Fetch(ctx, c, "get configmap "+c.ledgerKey(), func(ctx context.Context) (*corev1.ConfigMap, error) {
		return c.core.ConfigMaps(c.namespace).Get(ctx, Name, metav1.GetOptions{})
	})
}

func (c *Client) patchConfigMap(ctx context.Context, p patch) (*corev1.ConfigMap, error) {
	return send[*corev1.ConfigMap](ctx, c, "patch configmap "+c.ledgerKey(), c.patchRequest("configmaps", Name, p).Namespace(c.namespace))
}

func (c *Client) createConfigMap(ctx context.Context, key, text string) (*corev1.ConfigMap, error) {
	cm := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: Name, Labels: map[string]string{ControllerLabel: "true"}},
		Data:       map[string]string{key: text},
	}
	return Fetch(ctx, c, "create configmap "+c.ledgerKey(), func(ctx context.Context) (*corev1.ConfigMap, error) {
		created, err := c.core.ConfigMaps(c.namespace).Create(ctx, cm, metav1.CreateOptions{})
		return created, c.needsNamespace(err)
	})
}

// needsNamespace explains a create that was not found, which no caller should
// take for the object's being gone.
func (c *Client) needsNamespace(err error) error {
	if errors.Is(errorKind(err), fleet.ErrGone) {
		return fmt.Errorf("%w: there is no namespace %q: create it, or choose another", fleet.ErrRefused, c.namespace)
	}
	return err
}
