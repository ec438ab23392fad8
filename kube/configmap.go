package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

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
	// poolSteeringKey repeats the pauses of single pools, so that a "pause" or a "resume" that is
	// written over steeringKey by hand does not end them.
	poolSteeringKey = "poolSteering"
)

// The limits of the keys, which together must fit in the 1 MiB of a ConfigMap.
const (
	maxLedger   = 768 << 10 // the outcomes, and about 1,300 awaited replacements
	maxSettings = 192 << 10
	maxSteering = 32 << 10 // for each of the two keys
)

func readLedger(cm *corev1.ConfigMap) (ledger fleet.Ledger) {
	if text := cm.Data[stateKey]; text != "" {
		var err error
		ledger, err = fleet.DecodeLedger(text)
		if err != nil {
			ledger = fleet.Ledger{Damage: fmt.Sprintf(
				`key %q of ConfigMap %s cannot be read (%v). To start afresh, forgetting awaited replacements and owed lifecycle actions: kubectl -n %s patch configmap %s -p '{"data":{%q:null}}'`,
				stateKey, keyOf(cm), err, cm.Namespace, cm.Name, stateKey)}
		}
	}
	ledger.Steering = readSteering(cm)
	return ledger
}

func readSteering(cm *corev1.ConfigMap) fleet.Steering {
	s := fleet.DecodeSteering(cm.Data[steeringKey])
	if byHand := !json.Valid([]byte(s.ID)); byHand {
		s.Pools = fleet.DecodeSteering(cm.Data[poolSteeringKey]).Pools
	}
	return s
}

// steeringData returns the keys that store s.
func steeringData(s fleet.Steering) (map[string]string, error) {
	pools, err := fleet.EncodeSteering(fleet.Steering{Pools: s.Pools})
	if len(s.Pools) == 0 {
		pools = ""
	}
	return map[string]string{steeringKey: s.ID, poolSteeringKey: pools}, err
}

// ReadLedger reads the ledger once. It is empty if there is no ConfigMap.
func (c *Client) ReadLedger(ctx context.Context) (fleet.Ledger, error) {
	cm, err := c.GetConfigMap(ctx)
	if err != nil {
		return fleet.Ledger{}, fleet.IgnoreGone(err)
	}
	return readLedger(cm), nil
}

// Steer adds a pause or a resume to the stored steering, and returns the result. The controller
// will store its ID in Ledger.AckedSteering. It fails with fleet.ErrGone if there is no ConfigMap.
func (c *Client) Steer(ctx context.Context, command fleet.Steering) (s fleet.Steering, err error) {
	err = OnConflict(ctx, func() error {
		cm, err := c.GetConfigMap(ctx)
		if err != nil {
			return err
		}
		s = readSteering(cm).With(command)
		s.ID, err = fleet.EncodeSteering(s)
		if err != nil {
			return err
		}
		if len(s.ID) > maxSteering {
			return fmt.Errorf("%w: the pauses and their reasons are longer than the limit of %d KiB", fleet.ErrRefused, maxSteering>>10)
		}
		data, err := steeringData(s)
		if err != nil {
			return err
		}
		maps.DeleteFunc(data, func(key, text string) bool { return text == "" && cm.Data[key] == "" })
		_, err = c.patchConfigMap(ctx, patch{Metadata: patchMetadata{Version: cm.ResourceVersion}, Data: data})
		return err
	})
	return s, err
}

// PublishSettings stores the settings for commands to find, and creates the
// ConfigMap if it is missing. It writes nothing if they are there already.
func (c *Client) PublishSettings(ctx context.Context, text string) error {
	if len(text) > maxSettings {
		return fmt.Errorf("publish the settings: %w: they are larger than the limit of %d KiB", fleet.ErrRefused, maxSettings>>10)
	}
	return OnConflict(ctx, func() error {
		cm, err := c.GetConfigMap(ctx)
		if errors.Is(err, fleet.ErrGone) {
			cm = nil
		} else if err != nil || cm.Data[SettingsKey] == text && cm.Labels[ControllerLabel] == "true" {
			return err
		}
		_, err = c.writeConfigMap(ctx, cm, map[string]string{SettingsKey: text})
		return err
	})
}

func (c *Client) ledgerKey() string { return c.namespace + "/" + Name }

// GetConfigMap reads the controller's ConfigMap.
func (c *Client) GetConfigMap(ctx context.Context) (*corev1.ConfigMap, error) {
	return get(ctx, c, "get configmap "+c.ledgerKey(), c.core.ConfigMaps(c.namespace).Get, Name)
}

func (c *Client) patchConfigMap(ctx context.Context, p patch) (*corev1.ConfigMap, error) {
	return send[*corev1.ConfigMap](ctx, c, "patch configmap "+c.ledgerKey(), c.patchRequest("configmaps", Name, p).Namespace(c.namespace))
}

// writeConfigMap sets our label and these keys. It creates the ConfigMap if old
// is nil, and fails with fleet.ErrConflict if old is not what the API server has.
func (c *Client) writeConfigMap(ctx context.Context, old *corev1.ConfigMap, data map[string]string) (*corev1.ConfigMap, error) {
	if old == nil {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: Name, Labels: map[string]string{ControllerLabel: "true"}}, Data: data}
		return Fetch(ctx, c, "create configmap "+c.ledgerKey(), func(ctx context.Context) (*corev1.ConfigMap, error) {
			created, err := c.core.ConfigMaps(c.namespace).Create(ctx, cm, metav1.CreateOptions{})
			return created, c.needsNamespace(err)
		})
	}
	cm, err := c.patchConfigMap(ctx, patch{Metadata: patchMetadata{Version: old.ResourceVersion, Labels: edits{ControllerLabel: new("true")}}, Data: data})
	if errors.Is(err, fleet.ErrGone) {
		return nil, fmt.Errorf("configmap %s was deleted: %w", c.ledgerKey(), fleet.ErrConflict)
	}
	return cm, err
}

// needsNamespace explains a NotFound error from a create. It means that the
// namespace is missing, and must not be reported as fleet.ErrGone.
func (c *Client) needsNamespace(err error) error {
	if errors.Is(errorKind(err), fleet.ErrGone) {
		return fmt.Errorf("%w: there is no namespace %q: create it, or choose another", fleet.ErrRefused, c.namespace)
	}
	return err
}
