package alerts

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
)

// These are the texts of fleet.Alerts.Failure. None wraps another error, because the errors of
// net/http have the URL in them, and a port that differs from one call to the next.

const partialAnswer = "the answer from PROMETHEUS_URL has warnings, so alerts may be missing from it; with Thanos, check that every store and ruler is up"

func (s Server) noAnswer(err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the host name in %s could not be resolved; write it like SERVICE.NAMESPACE.svc, and check that this Service exists", s.Setting())
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the TLS certificate of %s is not trusted, has expired or is for another host; check the host in %s, or use the server's http:// address inside the cluster; a private CA has to be in the image, and named in SSL_CERT_FILE", s, s.Setting())
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%s does not use TLS; write http:// in %s", s, s.Setting())
	}
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return fmt.Errorf("%s did not answer within %s; check that it runs, and that its NetworkPolicy lets node-recycler's pods in", s, timeout)
	}
	return fmt.Errorf("the connection to %s failed; check that it runs, and check the host and the port in %s", s, s.Setting())
}

func (s Server) badStatus(code int) error {
	fix := s.checkURL()
	switch {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		fix = "check the credentials in ALERTS_HEADERS, and for Mimir the header X-Scope-OrgID"
	case code/100 == 3:
		fix = "redirects are not followed, so write the final URL in " + s.Setting() + ", or put the credentials in ALERTS_HEADERS if it leads to a login page"
	case code == http.StatusTooManyRequests || code/100 == 5:
		fix = "see its log, and that of any proxy in front of it"
	}
	// The status line has the server's own words, so only its number is used.
	status := strings.TrimSpace(fmt.Sprintf("%d %s", code, http.StatusText(code)))
	return fmt.Errorf("%s answered %s; %s", s, status, fix)
}

func (s Server) wrongReply() error {
	return fmt.Errorf("the answer is not a list of alerts from %s; %s; if it needs a login, set ALERTS_HEADERS", s, s.checkURL())
}

func (s Server) tooLarge() error {
	fix := "use ALERTMANAGER_URL instead, because Alertmanager can leave out the alerts that do not match"
	if s == Alertmanager {
		fix = "add a matcher to HOLD_ALERTS that all pools have, so that it sends fewer alerts"
	}
	return fmt.Errorf("the answer of %s is larger than the limit of %d MiB; %s", s, maxReply>>20, fix)
}

func (s Server) checkURL() string {
	other := Alertmanager
	if s == Alertmanager {
		other = Prometheus
	}
	return fmt.Sprintf("check that %s names %s and not %s, with its path prefix if it has one (/%s for Mimir)", s.Setting(), s, other, strings.ToLower(string(s)))
}
