package alerts

import (
	"bytes"
	"encoding/json"
	"errors"
)

// errShape means that a reply is JSON, but not the list of alerts of this kind of server.
var errShape = errors.New("not a list of alerts")

// alert has the fields that we need of an alert from either kind of server.
type alert struct {
	Labels map[string]string `json:"labels"`
	// State is from Prometheus.
	State string `json:"state"`
	// Status is from Alertmanager.
	Status *struct {
		SilencedBy  []string `json:"silencedBy"`
		InhibitedBy []string `json:"inhibitedBy"`
	} `json:"status"`
}

// readReply calls firing with the labels of each alert that fires and is neither silenced nor inhibited.
// Its error may quote the reply, so it must not be shown.
func (s Server) readReply(reply []byte, firing func(labels map[string]string)) (partial bool, err error) {
	if s == Alertmanager {
		return false, readAlertmanager(reply, firing)
	}
	return readPrometheus(reply, firing)
}

func readAlertmanager(reply []byte, firing func(labels map[string]string)) error {
	return eachAlert(reply, func(a alert) error {
		if a.Status == nil {
			return errShape
		}
		if len(a.Status.SilencedBy) == 0 && len(a.Status.InhibitedBy) == 0 {
			firing(a.Labels)
		}
		return nil
	})
}

func readPrometheus(reply []byte, firing func(labels map[string]string)) (partial bool, err error) {
	var envelope struct {
		Status   string   `json:"status"`
		Warnings []string `json:"warnings"`
		Data     struct {
			Alerts json.RawMessage `json:"alerts"`
		} `json:"data"`
	}
	if err := json.Unmarshal(reply, &envelope); err != nil {
		return false, err
	}
	if envelope.Status != "success" {
		return false, errShape
	}
	partial = len(envelope.Warnings) > 0
	if string(envelope.Data.Alerts) == "null" { // Thanos writes this for an empty list
		return partial, nil
	}
	return partial, eachAlert(envelope.Data.Alerts, func(a alert) error {
		if a.State == "firing" {
			firing(a.Labels)
		} else if a.State != "pending" && a.State != "inactive" {
			return errShape
		}
		return nil
	})
}

// eachAlert decodes a JSON array one alert at a time, so that a long one needs little memory.
func eachAlert(list []byte, visit func(alert) error) error {
	decoder := json.NewDecoder(bytes.NewReader(list))
	first, err := decoder.Token()
	if err != nil || first != json.Delim('[') || !json.Valid(list) {
		return errShape
	}
	for decoder.More() {
		var a alert
		if err := decoder.Decode(&a); err != nil {
			return err
		}
		if len(a.Labels) == 0 {
			return errShape
		}
		if err := visit(a); err != nil {
			return err
		}
	}
	return nil
}
