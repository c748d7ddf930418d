package migrate

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// twins are two streams that are given the same messages, as a source and its promoted replica have.
type twins struct {
	t              *testing.T
	source, target *natstest.Site
	link           *natstest.Link
	job            *Job
	log            strings.Builder
}

func newTwins(t *testing.T, retention js.RetentionPolicy, options ...natstest.Option) *twins {
	t.Parallel()
	w := &twins{t: t, source: natstest.Server(t, options...), target: natstest.Server(t, options...)}
	w.link = w.target.Link(0)
	w.both(func(site *natstest.Site) {
		site.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Retention: retention})
	})
	cfg := &config.Config{Name: "SITE", Streams: []config.Flow{{Stream: "S", SourceURL: w.source.URL(), TargetURL: w.link.URL(), Replica: true}}}
	natstest.Must(t, cfg.Validate())
	w.job = NewJob(cfg, slog.New(slog.NewTextHandler(&w.log, nil)))
	t.Cleanup(w.job.Close)
	return w
}

func (w *twins) both(do func(*natstest.Site)) {
	do(w.source)
	do(w.target)
}

func (w *twins) fill(first, last int) {
	w.both(func(site *natstest.Site) { site.Fill("s.a", first, last, 50) })
}

func (w *twins) remove(site *natstest.Site, seq int) {
	stream, err := site.JS.Stream(w.t.Context(), "S")
	natstest.Must(w.t, err)
	natstest.Must(w.t, stream.DeleteMsg(w.t.Context(), uint64(seq)))
}

// verify requires these numbers of matched, missing, extra and altered messages.
func (w *twins) verify(since Proof, want [4]int) Report {
	w.t.Helper()
	r := w.job.VerifyReplica(w.t.Context(), &w.job.Config.Streams[0], Scope{Since: since}, 0)
	if got := [4]int{int(r.Matched), int(r.Missing), int(r.Extra), int(r.Altered)}; got != want || r.Error != "" {
		w.t.Fatalf("got %v, want %v: %+v", got, want, r)
	}
	if r.Differs() != (r.Proof == Proof{}) {
		w.t.Fatalf("the proof does not go with the verdict: %+v", r)
	}
	return r
}

// Each seed damages a replica in its own way. The sizes lie on both sides of where each way of reading takes over.
func TestVerifyReplicaCountsEveryDifference(t *testing.T) {
	t.Parallel()
	for seed := range 12 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newTwins(t, []js.RetentionPolicy{js.LimitsPolicy, js.WorkQueuePolicy}[seed%2])
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			steps, longestRun := []int{10, 40, 2400}[seed%3], []int{2, 600, 4}[seed%3]
			var matched, missing, extra, altered, last int
			for range steps {
				last++
				subject, header, body := "s.a", nats.Header{"A": {"1"}}, []byte("body")
				w.source.Publish(subject, nats.Header{"A": {"1"}, nats.ExpectedStreamHdr: {"S"}}, body)
				fate := random.IntN(8)
				switch fate {
				case 0:
					subject = "s.b"
				case 1:
					header["A"] = []string{"2"}
				case 2:
					body = []byte("bodY")
				case 3:
					header.Set(nats.ExpectedLastSeqHdr, fmt.Sprint(last-1))
				}
				w.target.Publish(subject, header, body)
				switch fate {
				case 0, 1, 2:
					altered++
				case 4:
					w.remove(w.target, last)
					missing++
				case 5:
					w.remove(w.source, last)
					extra++
				case 6:
					w.both(func(site *natstest.Site) { w.remove(site, last) })
				case 3:
					matched++
				default:
					run := random.IntN(longestRun) * 4
					w.fill(last+1, last+run)
					last += run
					matched += 1 + run
				}
			}
			w.verify(Proof{}, [4]int{matched, missing, extra, altered})
			if w.log.Len() > 0 {
				t.Error(w.log.String())
			}
		})
	}
}

func TestVerifyReplicaGoesOnFromAProof(t *testing.T) {
	w := newTwins(t, js.LimitsPolicy)
	w.fill(1, 20_000)
	proof := w.verify(Proof{}, [4]int{20_000}).Proof

	before := w.link.Received()
	w.verify(proof, [4]int{})
	w.fill(20_001, 20_050)
	w.both(func(site *natstest.Site) { w.remove(site, 7) })
	proof = w.verify(proof, [4]int{50}).Proof
	if read := w.link.Received() - before; read > 30_000 || proof.Through != 20_050 {
		t.Fatalf("it read %d bytes of the target, and proved up to %d", read, proof.Through)
	}

	w.remove(w.source, 8)
	w.verify(proof, [4]int{20_048, 0, 1})
	w.remove(w.target, 9) // the counts agree again
	w.verify(proof, [4]int{20_047, 1, 1})
}

func TestVerifyReplicaTakesNoProofOfAnotherStream(t *testing.T) {
	w := newTwins(t, js.LimitsPolicy)
	w.fill(1, 10)
	proof := w.verify(Proof{}, [4]int{10}).Proof
	w.target.DeleteStream("S")
	w.target.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
	w.target.Fill("s.a", 2, 11, 50)
	w.verify(proof, [4]int{0, 0, 0, 10})
}

func TestVerifyReplicaWantsAGapAtTheEndToo(t *testing.T) {
	w := newTwins(t, js.LimitsPolicy)
	w.fill(1, 10)
	w.source.Fill("s.a", 11, 11, 50)
	w.remove(w.source, 11)
	if r := w.verify(Proof{}, [4]int{10}); len(r.Unfit) != 1 {
		t.Fatalf("%+v", r)
	}
}

func TestVerifyReplicaReadsOnWhereASnapshotIsRefused(t *testing.T) {
	w := newTwins(t, js.LimitsPolicy, natstest.Config(`no_auth_user: u, accounts { A { jetstream: enabled,
		users: [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.SNAPSHOT.*"}}}] } }`))
	w.fill(1, 5000)
	w.verify(Proof{}, [4]int{5000})
	if !strings.Contains(w.log.String(), "without a snapshot") {
		t.Fatal("no snapshot was refused")
	}
}

// Without its acknowledgements the server sends one window, and then gives up.
func TestVerifyReplicaReadsOnWhereASnapshotBreaksOff(t *testing.T) {
	w := newTwins(t, js.LimitsPolicy, natstest.Config(`no_auth_user: u, accounts { A { jetstream: enabled,
		users: [{user: u, password: p, permissions: {publish: {deny: "$JS.SNAPSHOT.ACK.>"}}}] } }`))
	noise := rand.NewChaCha8([32]byte{})
	for range 30 {
		body := make([]byte, 1_000_000)
		_, _ = noise.Read(body)
		w.both(func(site *natstest.Site) { site.Publish("s.a", nil, body) })
	}
	w.fill(31, 5000)
	w.verify(Proof{}, [4]int{5000})
	if !strings.Contains(w.log.String(), "the snapshot is incomplete") {
		t.Fatal("no snapshot broke off")
	}
}

func TestVerifyReplicaWaitsForARemoval(t *testing.T) {
	w := newTwins(t, js.LimitsPolicy)
	w.fill(1, 10)
	w.remove(w.source, 5)
	done := make(chan Report)
	go func() { done <- w.job.VerifyReplica(t.Context(), &w.job.Config.Streams[0], Scope{}, time.Minute) }()
	natstest.Eventually(t, natstest.Patience, "the walk", func() bool { read, _ := w.job.Progress(); return read > 0 })
	w.remove(w.target, 5)
	if r := <-done; r.Differs() || r.Matched != 9 {
		t.Fatalf("%+v", r)
	}
}
