package lanes

import (
	"errors"

	"github.com/streamreplicator/sr/connector"
)

// Failure is the finding of a check that could not talk to the target.
func Failure(err error) connector.Finding {
	finding := connector.Finding{
		What:     "target connection",
		Severity: connector.Failure,
		Detail:   err.Error(),
		Remedy:   "check target_url, target_tls, and that the server is up",
	}
	if errors.Is(err, connector.ErrLogin) {
		finding.What, finding.Remedy = "target login", "check the credentials in target_url or target_auth, and their rights"
	}
	return finding
}
