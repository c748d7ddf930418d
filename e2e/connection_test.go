package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func atEachEnd(t *testing.T, test func(t *testing.T, end string)) {
	t.Parallel()
	t.Run("source", func(t *testing.T) { test(t, "source") })
	t.Run("target", func(t *testing.T) { test(t, "target") })
}

// pairWith is ordersPair with ten payloads, and with options for the server at one end.
func pairWith(t *testing.T, end string, options ...natstest.Option) *pair {
	t.Parallel()
	source, target := natstest.Server(t, options...), natstest.Server(t)
	if end == "target" {
		source, target = target, source
	}
	p := pairOf(t, source, target)
	p.source.Stream(orders())
	p.fill(1, 10)
	return p
}

func TestServerDownAtStartAndLaterHoldsOnlyItsFlow(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		p := ordersPair(t, 10)
		elsewhere := natstest.Server(t)
		elsewhere.Stream(jetstream.StreamConfig{Name: "OTHER"})
		other := srtest.Flow("OTHER", elsewhere.URL(), elsewhere.URL(), "target_stream: COPY", "target_subject_prefix: copy")
		site, _ := p.end(end)

		site.Stop()
		sr := replicate(t, p.config()+other)
		sr.WaitOutput(alarm, end)
		elsewhere.Fill("OTHER", 1, 5, 50)
		elsewhere.Expect("COPY", "", 1, 5)
		site.Start()
		p.expect(1, 10)

		site.Stop()
		elsewhere.Fill("OTHER", 6, 10, 50)
		elsewhere.Expect("COPY", "", 1, 10)
		site.Start()
		p.fill(11, 20)
		p.expect(1, 20)
	})
}

func TestRetriesAreFastAtFirstAndThenBackOff(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		p := ordersPair(t, 10)
		link := p.linkTo(end, 0)
		link.Refuse()
		p.replicate()

		attempts, last := 0, time.Now()
		natstest.Eventually(t, natstest.Patience, "a pause of two seconds between attempts", func() bool {
			if now := link.Accepted(); now != attempts || now == 0 {
				attempts, last = now, time.Now()
			}
			return attempts >= 3 && time.Since(last) > 2*time.Second
		})
		if attempts > 50 {
			t.Errorf("it took %d attempts to back off", attempts)
		}
		link.Heal()
		p.expect(1, 10)
	})
}

func TestLinkThatGoesSilentIsGivenUp(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		p := ordersPair(t, 10)
		link := p.linkTo(end, 0)
		p.replicate()
		p.expect(1, 10)
		link.Hold()
		p.fill(11, 20)
		p.expect(1, 20)
	})
}

func TestRefusedLoginIsRetriedAndNoSecretIsLogged(t *testing.T) {
	const secret = "hunter2-s3cret"
	atEachEnd(t, func(t *testing.T, end string) {
		p := pairWith(t, end, natstest.Client(nats.UserInfo("admin", "admin")), natstest.Config(
			`authorization { users: [{user: admin, password: admin}, {user: sr, password: "other"}] }`))
		site, url := p.end(end)
		*url = withLogin(*url, "sr:"+secret)
		setPassword := func(from, to string) {
			node := site.Nodes[0]
			text, err := os.ReadFile(node.ConfigFile())
			natstest.Must(t, err)
			natstest.Must(t, os.WriteFile(node.ConfigFile(), []byte(strings.Replace(string(text), from, to, 1)), 0o600))
			natstest.Must(t, node.Embedded().Reload())
		}
		refusals := func(sr *srtest.Process) int { return strings.Count(strings.ToLower(sr.Output()), "authorization") }

		sr := replicate(t, p.config(), "--debug")
		sr.WaitOutput(alarm, "(?i)authorization")
		setPassword("other", secret)
		p.expect(1, 10)

		before := refusals(sr)
		setPassword(secret, "other")
		natstest.Eventually(t, natstest.Patience, "another refusal", func() bool { return refusals(sr) > before })
		p.fill(11, 20)
		setPassword("other", secret)
		p.expect(1, 20)
		sr.Stop()
		if line := sr.Line(secret); line != "" {
			t.Errorf("logged %s", line)
		}
	})
}

func TestNoSecretReachesAnError(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-s3cret"
	down := natstest.FreeAddr(t)
	for name, url := range map[string]string{
		"password":       "nats://sr:" + secret + "@" + down,
		"token":          "nats://" + secret + "@" + down,
		"in a list":      "nats://" + down + ",nats://sr:" + secret + "@" + down,
		"websocket":      "ws://sr:" + secret + "@" + down,
		"bad port":       "nats://sr:" + secret + "@127.0.0.1:port",
		"bad escape":     "nats://sr:" + secret + "%zz@" + down,
		"unknown scheme": "gnats://sr:" + secret + "@" + down,
		"unknown option": "nats://sr:" + secret + "@" + down + "?colour=red",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sr := replicate(t, srtest.Config("EAST", srtest.Flow("ORDERS", url, "nats://"+natstest.FreeAddr(t))), "--debug")
			sr.WaitOutput(alarm + "|source_url")
			sr.Kill()
			if line := sr.Line(secret); line != "" {
				t.Errorf("printed %s", line)
			}
		})
	}
}

func TestTokenFromTheEnvironment(t *testing.T) {
	p := pairWith(t, "target", natstest.Config(`authorization { token: "s3cret" }`), natstest.Client(nats.Token("s3cret")))
	p.targetURL = withLogin(p.targetURL, "${TARGET_TOKEN}")
	config := srtest.File(t, "sr.yaml", p.config("target_subject_prefix: $HOME"))
	srtest.Start(t, []string{"TARGET_TOKEN=s3cret"}, programs.SR(t), "--config", config)
	p.target.Expect("ORDERS", "$HOME.orders.new", 1, 10)
}

func TestWebsocketsWithCompression(t *testing.T) {
	t.Parallel()
	const count, size = 50, 20_000
	for _, scheme := range []string{"ws", "wss"} {
		t.Run(scheme, func(t *testing.T) {
			atEachEnd(t, func(t *testing.T, end string) {
				addr, security, settings := natstest.FreeAddr(t), "no_tls: true", []string(nil)
				if scheme == "wss" {
					files := newCertificate(t)
					security, settings = files.serverBlock(false), []string{fmt.Sprintf("%s_tls: {ca: %q}", end, files.cert)}
				}
				p := pairWith(t, end, natstest.Config(fmt.Sprintf("websocket { listen: %q, compression: true, %s }", addr, security)))
				link := natstest.NewLink(t, 0, addr)
				_, url := p.end(end)
				*url = scheme + "://" + link.Addrs[0] + "?compress=true"
				for range count {
					p.source.Publish("orders.zeros", nil, make([]byte, size))
				}

				p.copyAll(settings...)
				if carried := link.Sent() + link.Received(); carried > count*size/2 {
					t.Errorf("the link carried %d bytes for %d zeros", carried, count*size)
				}
			})
		})
	}
}

func TestMutualTLSWithRotatedCertificates(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		files := newCertificate(t)
		p := pairWith(t, end, natstest.Config(files.serverBlock(true)), files.client())
		site, _ := p.end(end)
		p.replicate(fmt.Sprintf("%s_tls: {ca: %q, cert: %[2]q, key: %q}", end, files.cert, files.key))
		p.expect(1, 10)

		site.Stop()
		files.issue(t)
		site.Start()
		p.fill(11, 20)
		p.expect(1, 20)
	})
}

func TestUnknownCertificateIsRefusedUnlessInsecure(t *testing.T) {
	files := newCertificate(t)
	p := pairWith(t, "target", natstest.Config(files.serverBlock(false)), files.client())
	sr := p.replicate()
	sr.WaitOutput(alarm, "certificate")
	sr.Stop()
	if count := p.target.Count("ORDERS"); count != 0 {
		t.Fatalf("%d messages went to a server that was not verified", count)
	}
	p.targetURL += "?insecure=true"
	p.replicate()
	p.expect(1, 10)
}
