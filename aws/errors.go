package aws

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"node-recycler/internal/fleet"
)

// typed adds to an error of the SDK the error of package fleet that it means.
func typed(err error) error {
	if meaning := meaningOf(err); meaning != nil {
		return fmt.Errorf("%w: %w", meaning, err)
	}
	return err
}

// meaningOf returns nil for whatever leaves the outcome unknown.
func meaningOf(err error) error {
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return nil
	}
	switch api.ErrorCode() {
	case "AccessDenied", "AccessDeniedException", "UnauthorizedOperation":
		return fleet.ErrDenied
	case "AuthFailure", "ExpiredToken", "ExpiredTokenException", "IncompleteSignature", "InvalidAccessKeyId",
		"InvalidClientTokenId", "InvalidSecurity", "InvalidSignatureException", "MissingAuthenticationToken",
		"RequestExpired", "SignatureDoesNotMatch", "UnrecognizedClientException":
		return fleet.ErrCredentials
	case "OverLimit", "RequestLimitExceeded", "RequestThrottled", "ResourceContention",
		"ScalingActivityInProgress", "Throttling", "ThrottlingException":
		return fleet.ErrRateLimited
	case "ValidationError":
		if actionIsOver(api.ErrorMessage()) {
			return fleet.ErrGone
		}
	}
	switch status := statusOf(err); {
	case status == http.StatusTooManyRequests:
		return fleet.ErrRateLimited
	case status >= 400 && status < 500 && status != http.StatusRequestTimeout:
		return fleet.ErrRefused
	}
	return nil
}

// actionIsOver recognises a lifecycle action that has ended, or whose hook or
// group has been deleted. Auto Scaling has no error code for these.
func actionIsOver(message string) bool {
	message = strings.ToLower(message)
	return strings.Contains(message, "no active lifecycle action") ||
		strings.Contains(message, "no lifecycle hook found") ||
		strings.Contains(message, "group") && strings.Contains(message, "not found")
}

// statusOf returns the HTTP status behind err, or 0.
func statusOf(err error) int {
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return response.HTTPStatusCode()
	}
	return 0
}
