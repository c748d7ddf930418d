package elastic

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// Check implements [connector.Checker].
func (t *target) Check(ctx context.Context) []connector.Finding {
	findings := lanes.KeyFindings(t.unstableKey)
	for _, name := range slices.Sorted(maps.Keys(t.clusters)) {
		c := t.clusters[name]
		connection := c.checkConnection(ctx)
		findings = append(findings, connection)
		for _, destination := range t.settings.Index.Distinct() {
			if cluster, _ := splitDestination(destination); cluster == name && connection.Severity != connector.Failure {
				findings = append(findings, t.checkIndex(ctx, destination))
			}
		}
		c.closeIdle()
	}
	return findings
}

func (c *cluster) checkConnection(ctx context.Context) connector.Finding {
	what := strings.TrimSpace("target connection " + c.name)
	reply, err := c.do(ctx, request{method: http.MethodGet, limit: askLimit})
	switch version := gjson.GetBytes(reply, "version.number"); {
	case status(err) == http.StatusForbidden:
		return finding.OK(what, "takes the login, but does not let this user ask its version")
	case err != nil:
		return lanes.Failure(err)
	case !version.Exists():
		return finding.Failure(what, errors.New("answers, but not as Elasticsearch or OpenSearch does"), "check the URL's port and path")
	default:
		return finding.OK(what, "version %.40s", version.Str)
	}
}

func (t *target) checkIndex(ctx context.Context, destination string) connector.Finding {
	what := "target index " + destination
	cluster, name := splitDestination(destination)
	switch found, err := t.clusters[cluster].inspect(ctx, name); {
	case err != nil:
		return finding.Warning(what, "cannot be looked at: "+err.Error(),
			"check that the user may write to it, and let it read the index's metadata, so that sr notices an alias that rolls over or a recreated index")
	case found.isDataStream:
		return finding.Failure(what, errors.New("is a data stream, which sr cannot write to"), "name an ordinary index or its alias")
	case found.known && found.name == "":
		return finding.Warning(what, "does not exist", "create it with its mapping; otherwise the first write does, if the cluster allows that")
	case found.spread != "" && t.replaces:
		return finding.Failure(what, found.refusal(destination), "")
	}
	return finding.OK(what, "exists")
}
