package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// hubAndLeaf joins the domain "leaf" to the domain "hub". remote is more text for the leaf's side of the link.
func hubAndLeaf(t *testing.T, remote string, hubOptions ...natstest.Option) (hub, leaf *natstest.Site) {
	link := natstest.FreeAddr(t)
	return hubAndLeafVia(t, link, link, remote, hubOptions...)
}

// hubAndLeafVia has the hub listen at link, and the leaf dial via.
func hubAndLeafVia(t *testing.T, link, via, remote string, hubOptions ...natstest.Option) (hub, leaf *natstest.Site) {
	t.Parallel()
	hub = natstest.Server(t, append(hubOptions, natstest.Named("hub"), natstest.JetStream("domain: hub"),
		natstest.Config(fmt.Sprintf("leafnodes { listen: %q, no_advertise: true }", link)))...)
	leaf = natstest.Server(t, natstest.Named("leaf"), natstest.JetStream("domain: leaf"),
		natstest.Config(fmt.Sprintf(`leafnodes { remotes: [{url: "nats://%s", %s}] }`, via, remote)))
	natstest.Eventually(t, natstest.Patience, "the link", func() bool {
		_, err := hub.Conn.RequestWithContext(t.Context(), "$JS.leaf.API.INFO", nil)
		return err == nil
	})
	return hub, leaf
}

// copyTwice copies ten payloads, is killed, and goes on with ten more.
func (p *pair) copyTwice(settings ...string) {
	p.t.Helper()
	p.fill(1, 10)
	exits(p.t, 0, byFile(p.t, "check", p.config(settings...)))
	sr := p.replicate(settings...)
	p.expect(1, 10)
	sr.Kill()
	p.fill(11, 20)
	p.replicate(settings...)
	p.expect(1, 20)
	exits(p.t, 0, byFile(p.t, "verify", p.config(settings...)))
}

func TestALeafIsReachedThroughItsHub(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		hub, leaf := hubAndLeaf(t, "")
		p := pairOf(t, leaf, natstest.Server(t))
		if end == "target" {
			p = pairOf(t, p.target, leaf)
		}
		p.source.Stream(orders())
		_, url := p.end(end)
		*url = hub.URL() + "?domain=leef"
		exits(t, 1, byFile(t, "check", p.config()), `FAIL.*\$JS.leef.API.*check the URL's domain`)
		*url = hub.URL() + "?domain=leaf"
		p.copyTwice()
		if held := everything(t, hub); held != "" {
			t.Errorf("the hub has %s", held)
		}
	})
}

// sr's own connection, to the hub, stays up while messages are lost beyond it.
func TestALeafsLinkIsCutDuringACopy(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		const count = 6000
		listen := natstest.FreeAddr(t)
		link := natstest.NewLink(t, 20*time.Millisecond, listen)
		hub, leaf := hubAndLeafVia(t, listen, link.Addrs[0], "compression: off")
		p := pairOf(t, leaf, natstest.Server(t))
		if end == "target" {
			p = pairOf(t, p.target, leaf)
		}
		_, url := p.end(end)
		*url = hub.URL() + "?domain=leaf"
		p.source.Stream(orders())
		p.fill(1, count)
		link.Limit(1 << 20)
		p.replicate()
		p.target.WaitFor("ORDERS", count/10)
		link.Cut()
		p.expect(1, count)
	})
}

func TestABucketIsCopiedFromOneDomainToAnother(t *testing.T) {
	hub, leaf := hubAndLeaf(t, "")
	original, err := hub.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "B", History: 5})
	natstest.Must(t, err)
	_, err = original.PutString(t.Context(), "key", "value")
	natstest.Must(t, err)

	exits(t, 0, []string{"copy", "KV_B", "--from", hub.URL(), "--to", hub.URL() + "?domain=leaf"})
	copied, err := leaf.JS.KeyValue(t.Context(), "B")
	natstest.Must(t, err)
	entry, err := copied.Get(t.Context(), "key")
	natstest.Must(t, err)
	if string(entry.Value()) != "value" || hub.Count("KV_B") != 1 {
		t.Errorf("the copy has %q, and the original %d messages", entry.Value(), hub.Count("KV_B"))
	}
}

func TestADenialNamesTheSubjectInTheDomain(t *testing.T) {
	hub, _ := hubAndLeaf(t, "", natstest.Config(`no_auth_user: any
		accounts { A { jetstream: on, users: [{user: any}, {user: sr, password: sr, permissions: {publish: "$JS.API.>"}}] } }`))
	flow := srtest.Flow("ORDERS", withLogin(hub.URL(), "sr:sr")+"?domain=leaf", hub.URL())
	exits(t, 1, byFile(t, "check", srtest.Config("EAST", flow)), `may not publish to \$JS.leaf.API.STREAM.INFO.ORDERS`)
}

// importing starts a site whose streams the user "guest" reaches through imports, and gives that user's URL.
func importing(t *testing.T, responses string, subjects ...string) (site *natstest.Site, url string) {
	t.Parallel()
	exports := fmt.Sprintf(`{service: "$JS.API.>", response_type: %s}`, responses)
	imports := `{service: {account: OWNER, subject: "$JS.API.>"}, to: "JS.owner.API.>"}`
	for _, subject := range subjects {
		exports += fmt.Sprintf(`, {service: %q, response_type: stream}`, subject)
		imports += fmt.Sprintf(`, {service: {account: OWNER, subject: %q}}`, subject)
	}
	site = natstest.Server(t, natstest.Client(nats.UserInfo("owner", "p")), natstest.Config(fmt.Sprintf(`accounts {
		OWNER { jetstream: on, users: [{user: owner, password: p}], exports: [%s] }
		GUEST { users: [{user: guest, password: p}], imports: [%s] }
	}`, exports, imports)))
	return site, withLogin(site.URL(), "guest:p") + "?api_prefix=JS.owner.API"
}

func importedSource(t *testing.T, retention jetstream.RetentionPolicy, responses string, subjects ...string) *pair {
	site, url := importing(t, responses, subjects...)
	p := pairOf(t, site, natstest.Server(t))
	p.sourceURL = url
	stream := orders()
	stream.Retention = retention
	site.Stream(stream)
	return p
}

func TestAnImportedStream(t *testing.T) {
	t.Run("source", func(t *testing.T) { importedSource(t, jetstream.LimitsPolicy, "stream").copyTwice() })
	t.Run("queue", func(t *testing.T) {
		p := importedSource(t, jetstream.WorkQueuePolicy, "stream", "$JS.ACK.>")
		p.copyTwice()
		natstest.Eventually(t, natstest.Patience, "an empty queue", func() bool { return p.source.Count("ORDERS") == 0 })
	})
	t.Run("target", func(t *testing.T) {
		site, url := importing(t, "stream", "orders.>")
		p := pairOf(t, natstest.Server(t), site)
		p.targetURL = url
		p.source.Stream(orders())
		p.copyTwice()
	})
}

func TestAnImportThatLacksSomethingIsNamed(t *testing.T) {
	t.Run("acks", func(t *testing.T) {
		p := importedSource(t, jetstream.WorkQueuePolicy, "stream")
		p.fill(1, 10)
		exits(t, 1, p.byFlags("copy", "--move"), `must import \$JS.ACK.>`)
	})
	t.Run("many responses", func(t *testing.T) {
		p := importedSource(t, jetstream.LimitsPolicy, "singleton")
		p.fill(1, 10)
		p.replicate().WaitOutput("needs response_type: stream")
	})
}

func TestJoinedDomainsWithTheSameSubjects(t *testing.T) {
	t.Run("are refused", func(t *testing.T) {
		hub, leaf := hubAndLeaf(t, "")
		for _, p := range []*pair{pairOf(t, leaf, hub), pairOf(t, hub, leaf)} {
			p.source.Stream(orders())
			natstest.Eventually(t, natstest.Patience, "the stream's interest to cross the link", func() bool {
				_, err := p.target.JS.Publish(t.Context(), "orders.new", nil)
				return err == nil
			})
			exits(t, 1, byFile(t, "check", p.config()), "FAIL.*feed its own source.*target_subject_prefix")
			exits(t, 1, p.byFlags("copy"), "feed its own source")
			if held := everything(t, p.target); held != "" {
				t.Errorf("the target has %s", held)
			}
			p.source.DeleteStream("ORDERS")
		}
	})
	t.Run("unless they are mapped", func(t *testing.T) {
		hub, leaf := hubAndLeaf(t, "")
		leaf.Stream(orders())
		pairOf(t, leaf, hub).copyTwice("target_subject_prefix: leaf")
	})
	t.Run("or denied on the link", func(t *testing.T) {
		hub, leaf := hubAndLeaf(t, `deny_imports: "orders.>", deny_exports: "orders.>"`)
		leaf.Stream(orders())
		pairOf(t, leaf, hub).copyTwice()
	})
}

func TestATargetInAnotherDomainGetsTheReplicasThatItCanHold(t *testing.T) {
	t.Parallel()
	link := natstest.FreeAddr(t)
	hub := natstest.Server(t, natstest.Named("hub"), natstest.JetStream("domain: hub"), natstest.Config(fmt.Sprintf("leafnodes { listen: %q }", link)))
	leaf := natstest.Cluster(t, 3, natstest.Named("leaf"), natstest.JetStream("domain: leaf"),
		natstest.Config(fmt.Sprintf(`leafnodes { remotes: [{url: "nats://%s"}] }`, link)))
	stream := orders()
	stream.Replicas = 3
	leaf.Stream(stream)
	replicate(t, srtest.Config("EAST",
		srtest.Flow("ORDERS", leaf.URL(), hub.URL()+"?domain=leaf", "name: a", "target_stream: THREE", "target_subject_prefix: a"),
		srtest.Flow("ORDERS", leaf.URL(), leaf.URL()+"?domain=hub", "name: b", "target_stream: ONE", "target_subject_prefix: b")))
	if three, one := leaf.Info("THREE").Config.Replicas, hub.Info("ONE").Config.Replicas; three != 3 || one != 1 {
		t.Errorf("the cluster has %d replicas, and the lone server %d", three, one)
	}
}
