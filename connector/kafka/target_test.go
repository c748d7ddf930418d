package kafka_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/streamreplicator/sr/connector"
	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/connector/kafka"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

const docs = "topic: " + targettest.Topic

func newTarget(t *testing.T, url string, settings ...string) connector.Target {
	t.Helper()
	target, _ := ct.NewTarget(t, kafka.Connector(), url, append(settings, "retry: {initial: 5ms, max: 50ms}")...)
	return target
}

func open(t *testing.T, url string, settings ...string) *ct.Attempt {
	t.Helper()
	return ct.OpenWriter(t, newTarget(t, url, settings...), ct.Bucket())
}

func show(records []*kgo.Record) (shown []string) {
	for _, r := range records {
		text := fmt.Sprintf("%s=%q", r.Key, r.Value)
		if r.Value == nil {
			text = fmt.Sprintf("%s=null", r.Key)
		}
		for _, h := range r.Headers {
			text += fmt.Sprintf(" %s:%s", strings.TrimPrefix(h.Key, "Choria-SR-"), h.Value)
		}
		shown = append(shown, text)
	}
	return shown
}

func TestContract(t *testing.T) {
	t.Parallel()
	ct.RunTargetSuite(t, kafka.Connector(), func(t *testing.T) ct.Destination { return targettest.NewKafka(t).Destination })
}

func TestWhatARecordCarries(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string][]string{
		"headers: {site: east}": {
			`k="v" Tag:a Tag:b site:east Subject:s.k Id:bucket-1`, `k="" site:east Id:bucket-2`, `k=null site:east Id:bucket-3`,
			`k="old row" site:east Id:bucket-4`, `k=null site:east Id:bucket-4-tombstone`,
		},
		"tombstones: false": {`k="v" Tag:a Tag:b Subject:s.k Id:bucket-1`, `k="" Id:bucket-2`, `k="old row" Id:bucket-4`},
	} {
		msgs := []*connector.Message{ct.Put(1, "k", "v"), ct.Put(2, "k", ""), ct.Delete(3, "k"), ct.Delete(4, "k")}
		msgs[0].Subject, msgs[0].Header = "s.k", connector.Header{"Tag": {"a", "b"}, kafka.IDHeader: {"forged"}}
		msgs[1].Data, msgs[3].Data = nil, []byte("old row")
		for i, m := range msgs {
			m.ID = fmt.Sprint(i + 1)
		}
		k := targettest.NewKafka(t)
		open(t, k.URL, docs, setting).Deliver(msgs...)
		if got := show(k.Records(targettest.Topic)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", setting, got, want)
		}
	}
}

func TestProducesIdempotentlyToAllReplicas(t *testing.T) {
	t.Parallel()
	k := targettest.NewKafka(t)
	k.Cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if acks := req.(*kmsg.ProduceRequest).Acks; acks != -1 {
			t.Errorf("acks is %d", acks)
		}
		return nil, nil, false
	})
	a := open(t, k.URL, docs)
	for n := 1; n <= 600; n++ {
		if a.Write(ct.Put(n, "k", fmt.Sprint(n))); n%100 == 0 {
			k.Link.Cut()
			a.WaitOpen(0)
		}
	}
	records := k.Records(targettest.Topic)
	for i, record := range records {
		if string(record.Value) != fmt.Sprint(i+1) || record.ProducerID < 0 || len(records) != 600 {
			t.Fatalf("record %d of %d is %q, from producer %d", i+1, len(records), record.Value, record.ProducerID)
		}
	}
}

func TestNothingOfAKeyPassesItsRefusedRecord(t *testing.T) {
	t.Parallel()
	k := targettest.NewKafka(t)
	for key, poison := range map[string]string{"MESSAGE_TOO_LARGE": k.Poison, "max_message_bytes": strings.Repeat("x", 1<<20)} {
		var msgs []*connector.Message
		for n := 1; n <= 200; n++ {
			msgs = append(msgs, ct.Put(n, key, fmt.Sprint(n)))
		}
		msgs[49].Data = []byte(poison)
		a := open(t, k.URL, docs)
		a.Write(msgs...)
		a.WaitRefusal(msgs[49], key)
		a.WaitOpen(151)
		if last := k.Documents()[key]; last != "49" {
			t.Errorf("%s: the newest record is %q while 50 is held", key, last)
		}
		a.SetAside()
		a.WaitOpen(0)
	}
	if count := len(k.Changes()); count != 2*199 {
		t.Errorf("%d records, want %d", count, 2*199)
	}
}

func TestAMissingTopicHoldsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	k := targettest.NewKafka(t)
	target := newTarget(t, k.URL, `topic: {"late.*": late, ">": docs}`)
	if findings := target.(connector.Checker).Check(t.Context()); len(findings) != 3 || findings[2].Severity != connector.Warning {
		t.Errorf("the check found %v", findings)
	}
	a := ct.OpenWriter(t, target, ct.Bucket())
	a.SetAside()
	a.Write(ct.Put(1, "late.a", "1"), ct.Put(2, "other", "2"))
	a.WaitFault(kerr.UnknownTopicOrPartition)
	a.WaitOpen(1)
	natstest.Must(t, k.Cluster.CreateTopic("late", 1, nil))
	a.WaitOpen(0)

	natstest.Must(t, k.Cluster.DeleteTopic("late"))
	natstest.Must(t, k.Cluster.CreateTopic("late", 1, nil))
	a.Deliver(ct.Put(3, "late.a", "3"))
	if records := k.Records("late"); len(records) != 1 || string(records[0].Value) != "3" {
		t.Errorf("the recreated topic holds %q", show(records))
	}
}

func TestASickPartitionHoldsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	for _, cause := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.UnknownTopicOrPartition, kerr.UnknownServerError} {
		t.Run(cause.Message, func(t *testing.T) {
			t.Parallel()
			k := targettest.NewKafka(t)
			a := open(t, k.URL, docs)
			a.SetAside()
			a.Deliver(ct.Put(1, "1", "first"))
			sick := k.Records(targettest.Topic)[0].Partition
			fault := k.Cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{sick}, Err: cause, Count: -1})
			// The keys 1 to 3 have a partition each.
			a.Write(ct.Put(2, "1", "second"), ct.Put(3, "2", "v"), ct.Put(4, "3", "v"))
			a.WaitFault(nil)
			a.WaitOpen(1)
			fault.Remove()
			if a.WaitOpen(0); len(k.Changes()) != 4 || k.Documents()["1"] != "second" {
				t.Errorf("the topic holds %v", k.Changes())
			}
		})
	}
}

func TestARefusedTimestampIsAPassingFault(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"timestamp: sent", "timestamp: source"} {
		k := targettest.NewKafka(t)
		fault := k.Cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidTimestamp, Count: -1})
		a := open(t, k.URL, docs, setting)
		a.SetAside()
		a.Write(ct.Put(1, "k", "1"), ct.Put(2, "k", "2"), ct.Put(3, "other", "3"))
		a.WaitFault(kerr.InvalidTimestamp)
		fault.Remove()
		a.WaitOpen(0)
		if a.Refusals() > 0 || len(k.Changes()) != 3 || k.Documents()["k"] != "2" {
			t.Errorf("%s: %d were refused, and the topic holds %v", setting, a.Refusals(), k.Changes())
		}
	}
}

func TestARecordHasTheSourcesTimeOnRequest(t *testing.T) {
	t.Parallel()
	for setting, wantSource := range map[string]bool{"": false, "timestamp: source": true} {
		k, began := targettest.NewKafka(t), time.Now().Truncate(time.Millisecond)
		dated, undated := ct.Put(1, "k", "dated"), ct.Put(2, "k", "undated")
		undated.Time = time.Time{}
		open(t, k.URL, docs, setting).Deliver(dated, undated)
		records := k.Records(targettest.Topic)
		if records[0].Timestamp.Equal(dated.Time) != wantSource || records[1].Timestamp.Before(began) {
			t.Errorf("%q gave the times %v and %v", setting, records[0].Timestamp, records[1].Timestamp)
		}
	}
}

func TestBrokersMayCreateATopic(t *testing.T) {
	t.Parallel()
	k := targettest.NewKafka(t, kfake.AllowAutoTopicCreation())
	target := newTarget(t, k.URL, "topic: fresh")
	if target.(connector.Checker).Check(t.Context()); k.Cluster.TopicInfo("fresh") != nil {
		t.Error("the check created the topic")
	}
	ct.OpenWriter(t, target, ct.Bucket()).Deliver(ct.Put(1, "k", "v"))
	if records := k.Records("fresh"); len(records) != 1 {
		t.Errorf("the topic holds %q", show(records))
	}
}

func TestLoginsOverTLS(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // for its certificate
	donor.Close()
	for _, mechanism := range []string{kafka.Plain, kafka.ScramSHA256, kafka.ScramSHA512} {
		k := targettest.NewKafka(t, kfake.TLS(&tls.Config{Certificates: donor.TLS.Certificates}),
			kfake.EnableSASL(), kfake.Superuser(mechanism, "sr", "p@ss"))
		auth := "target_auth: {mechanism: " + strings.ToLower(mechanism) + "}"
		open(t, "kafka+tls://sr:p%40ss@"+k.Link.Addrs[0]+"?insecure=true", docs, auth).Deliver(ct.Put(1, "k", "v"))

		for url, want := range map[string]error{
			"kafka+tls://sr:hush@" + k.Link.Addrs[0] + "?insecure=true": connector.ErrLogin,
			"kafka+tls://sr:p%40ss@" + k.Link.Addrs[0]:                  connector.ErrUnreachable,
		} {
			if _, err := ct.TryWriter(t, newTarget(t, url, docs, auth), ct.Bucket()); !errors.Is(err, want) || strings.Contains(err.Error(), "hush") {
				t.Errorf("%s at %s: got %v, want %v", mechanism, url, err, want)
			}
		}
	}
}

func TestAUserWhoMayNotWriteIsHeld(t *testing.T) {
	t.Parallel()
	k := targettest.NewKafka(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.User(kafka.Plain, "reader", "pw", kfake.ACL{
		Resource: kmsg.ACLResourceTypeTopic, Name: targettest.Topic, Pattern: kmsg.ACLResourcePatternTypeLiteral,
		Operation: kmsg.ACLOperationRead, Allow: true,
	}))
	target := newTarget(t, k.URL, docs, "target_auth: {username: reader, password: pw}")
	if findings := target.(connector.Checker).Check(t.Context()); findings[len(findings)-1].Detail != "the user may not write to it" {
		t.Errorf("the check found %v", findings)
	}
	a := ct.OpenWriter(t, target, ct.Bucket())
	a.SetAside()
	a.Write(ct.Put(1, "k", "v"))
	if a.WaitFault(connector.ErrLogin); a.Open() != 1 {
		t.Error("the message was given up")
	}
}

func TestMistakes(t *testing.T) {
	const url = "kafka://u:hush@127.0.0.1:1,127.0.0.1:2"
	ct.ExpectTargetMistakes(t, kafka.Connector(), []ct.TargetMistake{
		{URL: url, Want: "is required"},
		{URL: url, Settings: "topic: a/b", Want: "not a topic name"},
		{URL: url, Settings: "topic: [a]", Want: "one name"},
		{URL: url, Settings: docs + "\npartitioner: fnv", Want: "murmur2 or crc32"},
		{URL: url, Settings: docs + "\nretry: {statuses: [500]}", Want: "HTTP statuses"},
		{URL: url, Settings: docs + "\ntimestamp: now", Want: "sent or source"},
		{URL: url, Settings: docs + "\nformat: xml", Want: "format"},
		{URL: url, Settings: docs + "\ntarget_auth: {mechanism: GSSAPI}", Want: "must be PLAIN"},
		{URL: "kafka://u@127.0.0.1", Settings: docs, Want: "target_auth.password"},
		{URL: url + "/docs", Settings: docs, Want: "has a path"},
		{URL: url + "?password=hush", Settings: docs, Want: "only the option"},
		{URL: "kafka://u:1,hush@127.0.0.1", Settings: docs, Want: "%2C"},
		{URL: "kafka://127.0.0.1", Settings: docs + "\ntarget_tls: {ca: ca.pem}", Want: "kafka+tls://"},
	})
}

func TestTablesShareACompactedTopicOnlyOnRequest(t *testing.T) {
	t.Parallel()
	k := targettest.NewKafka(t)
	natstest.Must(t, k.Cluster.CreateTopic("latest", 1, map[string]string{"cleanup.policy": "compact,delete"}))
	for settings, want := range map[string]string{
		"topic: docs":                          "7",
		"topic: {users: latest, orders: docs}": "7",
		"topic: latest\nkey_with_table: false": "7",
		"topic: latest\nkey_with_table: true":  "public.users:7",
		"topic: latest":                        "",
	} {
		target, _ := ct.NewTarget(t, kafka.Connector(), k.URL, strings.Split(settings, "\n")...)
		a, err := ct.TryWriter(t, target, ct.Tables())
		if want == "" {
			if err == nil || !strings.Contains(err.Error(), "key_with_table") {
				t.Errorf("%s: got %v", settings, err)
			}
			continue
		}
		natstest.Must(t, err)
		a.Deliver(ct.Row("public.users", ct.Put(1, "7", settings)))
		ours := func(r *kgo.Record) bool { return string(r.Value) == settings && string(r.Key) == want }
		if !slices.ContainsFunc(append(k.Records("docs"), k.Records("latest")...), ours) {
			t.Errorf("%s: no record has the key %s", settings, want)
		}
	}
}
