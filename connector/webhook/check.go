package webhook

import (
	"context"
	"net/http"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// Check implements [connector.Checker]. It sends a HEAD, since any write would be a change.
func (t *target) Check(ctx context.Context) []connector.Finding {
	defer t.client.Close()
	findings := lanes.KeyFindings(t.unstableKey)
	reply, err := t.head(ctx)
	if err != nil {
		return append(findings, lanes.Failure(err))
	}
	return append(findings, judgeHead(reply))
}

// head returns the reply to a HEAD of target_url, whatever its status.
func (t *target) head(ctx context.Context) (refusal, error) {
	ctx, cancel := context.WithTimeout(ctx, t.settings.Timeout)
	defer cancel()
	req := &http.Request{Method: http.MethodHead, URL: t.client.URL(), Host: t.host, Header: t.header.Clone()}
	resp, err := t.client.Do(req.WithContext(ctx)) //nolint:bodyclose // refusal closes it
	if err != nil {
		return refusal{}, err
	}
	return t.refusal(resp), nil
}

// judgeHead passes any sign of life: an endpoint need not know HEAD, nor its own base path.
func judgeHead(reply refusal) connector.Finding {
	const what = "target connection"
	switch {
	case reply.denied(), reply.Code/100 == 5 && reply.Code != http.StatusNotImplemented:
		return lanes.Failure(reply)
	case reply.Code/100 == 3:
		return finding.Warning(what, "redirects a HEAD", "redirects are not followed: if writes get one too, configure the final URL")
	default:
		return finding.OK(what, "answers a HEAD with HTTP %d", reply.Code)
	}
}
