package connectortest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Change is one write that a destination has accepted.
type Change struct {
	// ID is the document's id, or the record's key.
	ID, Body string
	Deleted  bool
}

// Destination is an empty place to write to, behind a link.
type Destination struct {
	// URL goes through Link. Settings are the lines of YAML that a flow needs besides.
	URL      string
	Settings []string
	Link     *natstest.Link
	// Changes returns what was accepted, each id's in order. A destination
	// that keeps no history returns the documents that it holds.
	Changes func() []Change
	// Poison is a body that the destination refuses, once it holds one like {"n":1}.
	Poison string
	// Appends is true if a write replaces no earlier one.
	Appends bool
}

// Documents is what the destination holds, by id, after all its changes.
func (d Destination) Documents() map[string]string {
	documents := map[string]string{}
	for _, change := range d.Changes() {
		documents[change.ID] = change.Body
		if change.Deleted {
			delete(documents, change.ID)
		}
	}
	return documents
}

// RunTargetSuite tests what every keyed target promises, each thing on a new destination.
func RunTargetSuite(t *testing.T, c config.Connector, destination func(*testing.T) Destination) {
	for name, test := range map[string]func(targetCase){
		"KeysKeepTheirOrder":                 func(c targetCase) { c.keysKeepTheirOrder(true) },
		"UnversionedKeysKeepTheirOrder":      func(c targetCase) { c.keysKeepTheirOrder(false) },
		"EventsOverwriteNothing":             targetCase.eventsOverwriteNothing,
		"DeletionsDelete":                    targetCase.deletionsDelete,
		"KeysAreOnlyText":                    targetCase.keysAreOnlyText,
		"KeySettingsChooseTheID":             targetCase.keySettingsChooseTheID,
		"EqualKeysOfTwoTablesStayApart":      targetCase.tablesStayApart,
		"AReplayEndsOnTheNewest":             targetCase.aReplayEndsOnTheNewest,
		"ARefusalHoldsOnlyItsKey":            targetCase.aRefusalHoldsOnlyItsKey,
		"AnOutageLosesNothing":               targetCase.anOutageLosesNothing,
		"NothingIsSentAfterTheLease":         targetCase.nothingIsSentAfterTheLease,
		"CloseDoesNotWaitForASilentTarget":   targetCase.closeDoesNotWait,
		"CheckChangesNothingAndSeesAnOutage": targetCase.check,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(targetCase{T: t, connector: c, Destination: destination(t)})
		})
	}
}

type targetCase struct {
	*testing.T
	Destination
	connector config.Connector
}

func (c targetCase) target(settings ...string) connector.Target {
	settings = slices.Concat(c.Settings, settings, []string{"retry: {initial: 10ms, max: 200ms}"})
	target, _ := NewTarget(c.T, c.connector, c.URL, settings...)
	return target
}

func (c targetCase) expect(want map[string]string) {
	c.Helper()
	if got := c.Documents(); !maps.Equal(got, want) {
		c.Errorf("the destination holds %.60q, want %.60q", got, want)
	}
}

func targetBody(n int) string { return fmt.Sprintf(`{"n":%d}`, n) }

// targetRounds returns messages first to last over some keys, and the documents that they leave.
func targetRounds(first, last, keys int) (msgs []*connector.Message, documents map[string]string) {
	documents = map[string]string{}
	for n := first; n <= last; n++ {
		key := fmt.Sprint("k", n%keys)
		msgs, documents[key] = append(msgs, Put(n, key, targetBody(n))), targetBody(n)
	}
	return msgs, documents
}

func (c targetCase) keysKeepTheirOrder(versioned bool) {
	msgs, want := targetRounds(1, 300, 23)
	a := OpenWriter(c.T, c.target(), Bucket())
	for some := range slices.Chunk(msgs, 7) {
		for _, m := range some {
			if !versioned {
				m.Version = 0
			}
		}
		a.Write(some...)
	}
	a.WaitOpen(0)
	c.expect(want)
	newest := map[string]int64{}
	for _, change := range c.Changes() {
		n := gjson.Get(change.Body, "n").Int()
		if n <= newest[change.ID] {
			c.Errorf("%s got %d after %d", change.ID, n, newest[change.ID])
		}
		newest[change.ID] = n
	}
}

func (c targetCase) eventsOverwriteNothing() {
	target := c.target()
	for range 2 {
		msgs, _ := targetRounds(1, 40, 2)
		a := OpenWriter(c.T, target, Stream())
		a.Deliver(msgs...)
		a.Close(natstest.Patience)
	}
	bodies := map[string]bool{}
	for _, change := range c.Changes() {
		bodies[change.Body] = true
	}
	if len(bodies) != 40 {
		c.Errorf("%d of 40 events arrived", len(bodies))
	}
	if held := len(c.Documents()); !c.Appends && held != 40 {
		c.Errorf("40 events, sent twice, made %d documents", held)
	}
}

func (c targetCase) deletionsDelete() {
	OpenWriter(c.T, c.target(), Bucket()).Deliver(
		Delete(1, "never"),
		Put(2, "gone", targetBody(2)), Put(3, "back", targetBody(3)),
		Delete(4, "gone"), Delete(5, "back"), Put(6, "back", targetBody(6)),
	)
	c.expect(map[string]string{"back": targetBody(6)})
}

func (c targetCase) keysAreOnlyText() {
	var msgs []*connector.Message
	want := map[string]string{}
	for i, key := range []string{"a/b", "../up", "a?b=c#d", "a b+c", "100%", "%2F", "é漢", `"quoted\`, "a\r\nX-Extra: 1", "a;b"} {
		msgs, want[key] = append(msgs, Put(i+1, key, targetBody(i))), targetBody(i)
	}
	OpenWriter(c.T, c.target(), Bucket()).Deliver(msgs...)
	c.expect(want)
}

func (c targetCase) keySettingsChooseTheID() {
	const body = `{"order":{"id":9007199254740993}}`
	for i, setting := range []string{"key_field: order.id", "key_header: Tenant", "key_subject_token: 2", "key_subject_token: -1"} {
		m := Put(i+1, "orders.eu", body)
		m.Header = connector.Header{"Tenant": {"acme"}}
		OpenWriter(c.T, c.target(setting), Stream()).Deliver(m)
	}
	c.expect(map[string]string{"9007199254740993": body, "acme": body, "eu": body, "orders.eu": body})

	a := OpenWriter(c.T, c.target("key_field: id"), Stream())
	keyless := Put(5, "orders.eu", targetBody(5))
	a.Write(keyless)
	a.WaitRefusal(keyless, `key_field "id" is missing`)
}

func (c targetCase) tablesStayApart() {
	var settings []string
	if c.Appends { // nothing is overwritten there, so it has to be asked for
		settings = []string{"key_with_table: true"}
	}
	OpenWriter(c.T, c.target(settings...), Tables()).Deliver(
		Row("public.users", Put(1, "7", targetBody(1))), Row("public.orders", Put(2, "7", targetBody(2))),
		Row("public.users", Put(3, "8", targetBody(3))), Row("public.orders", Delete(4, "8")),
	)
	c.expect(map[string]string{"public.users:7": targetBody(1), "public.orders:7": targetBody(2), "public.users:8": targetBody(3)})
}

func (c targetCase) aReplayEndsOnTheNewest() {
	msgs, _ := targetRounds(1, 60, 7)
	first := OpenWriter(c.T, c.target(), Bucket())
	first.Deliver(append(msgs, Delete(61, "k0"))...)
	first.Close(natstest.Patience)

	msgs, want := targetRounds(20, 60, 7)
	OpenWriter(c.T, c.target(), Bucket()).Deliver(append(msgs, Delete(61, "k0"), Put(62, "k1", targetBody(62)))...)
	delete(want, "k0")
	want["k1"] = targetBody(62)
	c.expect(want)
}

func (c targetCase) aRefusalHoldsOnlyItsKey() {
	a := OpenWriter(c.T, c.target("after_field: parent"), Bucket())
	a.Deliver(Put(1, "bad", targetBody(1)))
	others, want := targetRounds(3, 50, 48)
	poison := Put(2, "bad", c.Poison)
	a.Write(slices.Insert(others, 0, poison)...)
	a.WaitRefusal(poison, "")
	a.WaitOpen(1)

	const child = `{"parent":"bad"}`
	a.Write(Delete(51, "bad"), Put(52, "child", child), Put(53, "free", targetBody(53)))
	a.WaitOpen(3)
	want["bad"], want["free"] = targetBody(1), targetBody(53)
	c.expect(want)

	a.SetAside()
	a.WaitOpen(0)
	delete(want, "bad")
	want["child"] = child
	c.expect(want)
	if refused := a.Refusals(); refused != 1 {
		c.Errorf("%d messages were refused for one that is bad", refused)
	}
}

func (c targetCase) anOutageLosesNothing() {
	a := OpenWriter(c.T, c.target(), Bucket())
	a.SetAside()
	msgs, want := targetRounds(1, 100, 9)
	a.Deliver(msgs[:10]...)
	c.Link.Refuse()
	a.Write(msgs[10:]...)
	a.WaitFault(connector.ErrUnreachable)
	if open := a.Open(); open != 90 {
		c.Errorf("%d of 90 messages are open while nothing can arrive", open)
	}
	c.Link.Heal()
	a.WaitOpen(0)
	c.expect(want)
}

func (c targetCase) nothingIsSentAfterTheLease() {
	var ended atomic.Bool
	var refusals atomic.Int64
	target, _ := newLeasedTarget(c.T, c.connector, func() error {
		if !ended.Load() {
			return nil
		}
		refusals.Add(1)
		return errors.New("the lease has ended")
	}, c.URL, c.Settings...)
	a := OpenWriter(c.T, target, Bucket())
	msgs, want := targetRounds(1, 30, 30)
	a.Deliver(msgs...)

	ended.Store(true)
	late, _ := targetRounds(31, 60, 30)
	a.Write(late...)
	natstest.Eventually(c.T, natstest.Patience, "several tries", func() bool { return refusals.Load() > 2 || a.Open() == 0 })
	a.Close(0)
	c.expect(want)
}

func (c targetCase) closeDoesNotWait() {
	a := OpenWriter(c.T, c.target(), Bucket())
	msgs, _ := targetRounds(1, 5000, 50)
	a.Deliver(msgs[0])
	c.Link.Silence()
	sent := c.Link.Sent()
	a.Write(msgs[1:]...)
	natstest.Eventually(c.T, natstest.Patience, "a request on the link", func() bool { return c.Link.Sent() > sent })

	began := time.Now()
	a.Close(50 * time.Millisecond)
	if took := time.Since(began); took > 8*time.Second {
		c.Errorf("Close took %v", took)
	}
	if open := a.Open(); open != len(msgs)-1 {
		c.Errorf("%d of %d messages are open, though none was answered", open, len(msgs)-1)
	}
	c.Link.Refuse()
}

func (c targetCase) check() {
	checker, ok := c.target().(connector.Checker)
	if !ok {
		c.Fatal("the target is no Checker")
	}
	failed := func(f connector.Finding) bool { return f.Severity == connector.Failure && f.Remedy != "" }
	if findings := checker.Check(c.Context()); len(findings) == 0 || slices.ContainsFunc(findings, failed) {
		c.Errorf("a healthy destination gave %v", findings)
	}
	c.expect(map[string]string{})
	c.Link.Refuse()
	if findings := checker.Check(c.Context()); !slices.ContainsFunc(findings, failed) {
		c.Errorf("a destination that is down gave %v", findings)
	}
}
