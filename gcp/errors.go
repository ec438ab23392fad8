package gcp

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/api/googleapi"

	"node-recycler/internal/fleet"
)

// apiError is an error response of the Compute API.
type apiError struct {
	status  int
	reasons []string
	message string
	kind    error // an error of package fleet, or nil if the outcome is unknown
}

func (e *apiError) Error() string {
	if e.kind == nil {
		return fmt.Sprintf("HTTP %d: %s", e.status, e.message)
	}
	return fmt.Sprintf("%v: %s (HTTP %d)", e.kind, e.message, e.status)
}

func (e *apiError) Unwrap() error { return e.kind }

func (e *apiError) hasReason(reasons ...string) bool {
	return slices.ContainsFunc(e.reasons, func(r string) bool { return slices.Contains(reasons, r) })
}

// apiErrorOf returns the API's response in err. Its status is 0 if there was no response.
func apiErrorOf(err error) *apiError {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e
	}
	return &apiError{}
}

// classify turns an error of the SDK into one that the retirement can act on.
func classify(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // without the long URL
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the response is larger than the limit of %d MiB", tooLarge.Limit>>20)
	}
	google, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return err
	}
	e := &apiError{status: google.Code, reasons: reasonsOf(google), message: oneLine(google.Message)}
	switch {
	case e.status == http.StatusTooManyRequests:
		e.kind = fleet.ErrRateLimited
	case e.message != "" || len(e.reasons) > 0:
		e.kind = e.fleetError()
	}
	if e.message == "" {
		e.message = "not an answer of the Compute API; is a proxy in the way, or GCP_ENDPOINT wrong?"
	}
	return e
}

// reasonsOf collects reasons from both places where Google puts them. The SDK
// loses those in the details when a response has both.
func reasonsOf(google *googleapi.Error) []string {
	var body struct {
		Error struct{ Details []googleapi.ErrorItem }
	}
	_ = json.Unmarshal([]byte(google.Body), &body) // a body of another shape has no details
	var reasons []string
	for _, item := range slices.Concat(google.Errors, body.Error.Details) {
		if item.Reason != "" {
			reasons = append(reasons, item.Reason)
		}
	}
	return reasons
}

// fleetError classifies a response that is known to come from Google. After ErrGone and
// ErrDenied the caller does not ask again, so they are returned only if the response clearly
// says so.
func (e *apiError) fleetError() error {
	const clientClosedRequest = 499
	switch {
	case e.status < 400, e.status >= clientClosedRequest, e.status == http.StatusRequestTimeout:
		return nil
	case e.status == http.StatusUnauthorized, e.lacksScope():
		return fleet.ErrCredentials
	case e.hasReason("rateLimitExceeded", "userRateLimitExceeded", "dailyLimitExceeded", "quotaExceeded", "RATE_LIMIT_EXCEEDED"):
		return fleet.ErrRateLimited
	case e.status == http.StatusForbidden && e.lacksPermission():
		return fleet.ErrDenied
	case e.status == http.StatusNotFound && e.lacksResource():
		return fleet.ErrGone
	}
	return fleet.ErrRefused
}

func (e *apiError) lacksScope() bool {
	return e.hasReason("ACCESS_TOKEN_SCOPE_INSUFFICIENT") || strings.Contains(e.message, "insufficient authentication scopes")
}

func (e *apiError) apiDisabled() bool { return e.hasReason("accessNotConfigured", "SERVICE_DISABLED") }

// lacksPermission distinguishes IAM's 403 from a 403 for a disabled API, a closed billing
// account or a service perimeter. Those have reasons of their own.
func (e *apiError) lacksPermission() bool {
	if len(e.reasons) == 0 {
		return strings.Contains(strings.ToLower(e.message), "permission")
	}
	return !slices.ContainsFunc(e.reasons, func(r string) bool {
		return r != "forbidden" && r != "insufficientPermissions" && r != "IAM_PERMISSION_DENIED"
	})
}

// lacksResource distinguishes a 404 for the resource from a 404 for its project, its zone or the method.
func (e *apiError) lacksResource() bool {
	if _, rest, ok := strings.Cut(e.message, "'projects/"); ok {
		path, _, _ := strings.Cut(rest, "'")
		return strings.Count(path, "/") == 4 // PROJECT/zones/ZONE/COLLECTION/NAME
	}
	return e.hasReason("notFound") && !strings.Contains(e.message, "find project") && !strings.HasPrefix(e.message, "Method ")
}

// oneLine makes text from outside safe to print in a log line or a terminal.
func oneLine(text string) string {
	const limit = 500
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	text = strings.Join(words, " ")
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return text
}
