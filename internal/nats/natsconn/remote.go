package natsconn

import (
	"strings"

	"github.com/nats-io/nats.go"
)

// A server takes two kinds of subject to mean its own JetStream, and passes
// neither to another domain or account. Where the URL names one of those, a
// [Conn] sends them under its prefix, so that no caller can reach the wrong
// JetStream by forgetting to.
const (
	apiSubjects = "$JS.API."
	kvSubjects  = "$KV."
)

// apiPrefix stands for "$JS.API.", and ends with a dot. It is "" for the server's own JetStream.
type apiPrefix string

// route gives the subject under which a message is sent.
func (p apiPrefix) route(subject string) string {
	if p != "" && (strings.HasPrefix(subject, apiSubjects) || strings.HasPrefix(subject, kvSubjects)) {
		return string(p) + strings.TrimPrefix(subject, apiSubjects)
	}
	return subject
}

// unroute undoes route.
func (p apiPrefix) unroute(sent string) string {
	rest, routed := strings.CutPrefix(sent, string(p))
	if p == "" || !routed || strings.HasPrefix(rest, kvSubjects) {
		return rest
	}
	return apiSubjects + rest
}

func (p apiPrefix) routeMsg(m *nats.Msg) *nats.Msg {
	if subject := p.route(m.Subject); subject != m.Subject {
		return &nats.Msg{Subject: subject, Reply: m.Reply, Header: m.Header, Data: m.Data}
	}
	return m
}

// PublishMsg is [nats.Conn.PublishMsg] for the JetStream that the URL names.
func (c *Conn) PublishMsg(m *nats.Msg) error { return c.Conn.PublishMsg(c.api.routeMsg(m)) }

// PublishRequest is [nats.Conn.PublishRequest] for the JetStream that the URL names.
func (c *Conn) PublishRequest(subject, reply string, data []byte) error {
	return c.Conn.PublishRequest(c.api.route(subject), reply, data)
}

// Domain names the JetStream domain that the connection's calls go to. It is "" if there is none, or no telling.
func (c *Conn) Domain() string {
	if c.api == "" {
		return c.ConnectedDomain()
	}
	if tokens := strings.Split(string(c.api), "."); len(tokens) == 4 && tokens[0] == "$JS" && tokens[2] == "API" {
		return tokens[1]
	}
	return ""
}

// Direct reports whether the calls go to the connection's own cluster.
func (c *Conn) Direct() bool { return !c.Imported() && c.Domain() == c.ConnectedDomain() }

// Lone reports whether the calls are known to go to a server in no cluster.
func (c *Conn) Lone() bool { return c.Direct() && c.ConnectedClusterName() == "" }

// FewerServersThan tells a cluster that is known to be smaller than count from one with a server down.
func (c *Conn) FewerServersThan(count int) bool { return c.Direct() && len(c.Servers()) < count }

// Imported reports whether the calls go through an account's import.
func (c *Conn) Imported() bool { return c.api != "" && c.Domain() == "" }
