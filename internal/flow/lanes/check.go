package lanes

import (
	"errors"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
)

// Failure is the finding of a check that could not talk to the target.
func Failure(err error) connector.Finding {
	if errors.Is(err, connector.ErrLogin) {
		return finding.Failure("target login", err, "check the credentials in target_url or target_auth, and their rights")
	}
	return finding.Failure("target connection", err, "check target_url, target_tls, and that the server is up")
}

// KeyFindings reports the result of [Settings.RequireStableKey], if it is an error.
func KeyFindings(err error) []connector.Finding {
	if err == nil {
		return nil
	}
	return []connector.Finding{finding.Failure("target keys", err, "")}
}
