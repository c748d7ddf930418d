package sim

import (
	"math/rand/v2"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// Target is what a target stream does with the messages that it has stored.
type Target string

// The kinds of target.
const (
	Limits Target = "limits"
	// Queue has a consumer, which takes messages away.
	Queue Target = "queue"
	// Bucket keeps only the newest message on each subject.
	Bucket Target = "bucket"
	// Replica has the source's own sequences, and no other writer.
	Replica Target = "replica"
)

// Others is who else writes to the target.
type Others string

// The kinds of other writer.
const (
	Nobody        Others = "nobody"
	OtherSubjects Others = "other subjects"
	SameSubjects  Others = "same subjects"
	// Crowd writes to a subject nearly every time that it is read, so that preconditions keep failing.
	Crowd Others = "crowd"
)

const (
	filter = "in.>"
	// sizeLimit is the target's where some messages leave no room for provenance headers.
	sizeLimit = 1024
)

// Scenario is what stays the same throughout a history.
type Scenario struct {
	QueueSource bool
	// Filtered says that the source has messages that are not for the flow.
	Filtered bool
	// Messages come in bursts of up to Burst, on so many Subjects. Some are too Large for provenance headers.
	Messages, Burst, Subjects int
	Large                     bool
	// IDs gives some of a replica's messages a Nats-Msg-Id. Its Filtered messages are deleted instead.
	IDs bool

	Target              Target
	Replicated, Batches bool
	// Fills says that the target's account sometimes has no room for one message.
	Fills  bool
	Window time.Duration
	Others Others
	// NoTimeToProbe tells the writer that the window is too short for a probe. The stream keeps Window, so that repeats stay faults.
	NoTimeToProbe bool

	// OneWay is the link's delay to the target, and StoreDelay is the most between a proposal and its storing.
	OneWay, StoreDelay time.Duration
	// Processes run the flow with no election. They meet so many Faults, each after about FaultEvery steps.
	Processes, Faults, FaultEvery int
}

func drawScenario(r *rand.Rand) Scenario {
	return Scenario{
		QueueSource: r.IntN(3) == 0,
		Filtered:    r.IntN(3) == 0,
		Messages:    4 + r.IntN(28),
		Burst:       pick(r, 1, 4, 16),
		Subjects:    pick(r, 1, 2, 5),
		Large:       r.IntN(8) == 0,
		IDs:         r.IntN(3) == 0,
		Target:      pick(r, Limits, Limits, Queue, Bucket, Replica, Replica),
		Replicated:  r.IntN(2) == 0,
		Batches:     r.IntN(5) > 0,
		Fills:       r.IntN(6) == 0,
		Window:      pick(r, time.Second, 2*time.Minute),
		Others:      pick(r, Nobody, Nobody, OtherSubjects, SameSubjects, Crowd),
		OneWay:      pick(r, 200*time.Microsecond, 5*time.Millisecond, 60*time.Millisecond),
		StoreDelay:  pick(r, time.Millisecond, 40*time.Millisecond, 400*time.Millisecond),
		Processes:   1 + r.IntN(3),
		Faults:      r.IntN(12),
		FaultEvery:  pick(r, 2, 6, 20),
	}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// reconcile keeps a scenario within what docs/guarantees.md promises.
func (s *Scenario) reconcile() {
	if s.Target == Replica {
		s.QueueSource, s.Others = false, Nobody
		s.Fills = s.Fills && !s.Replicated
		s.Batches = s.Batches && !s.Fills
		return
	}
	s.IDs = false
	restsOnIDs := s.Target != Limits || s.Others == SameSubjects || s.Others == Crowd || !s.Batches
	if restsOnIDs {
		s.Window = 2 * time.Minute
	}
	s.Large = s.Large && s.Target == Limits
	s.Fills = s.Fills && !s.Replicated && s.Target == Limits
}

// payloadLimit is the most that a message may take.
func (s *Scenario) payloadLimit() int {
	if s.Large {
		return sizeLimit
	}
	return 1 << 20
}

func (s *Scenario) sourceConfig() js.StreamConfig {
	cfg := js.StreamConfig{Name: "SOURCE", Subjects: []string{filter, "aside"}}
	if s.QueueSource {
		cfg.Retention = js.WorkQueuePolicy
	}
	return cfg
}

func (s *Scenario) targetConfig() js.StreamConfig {
	cfg := js.StreamConfig{
		Name: "TARGET", Subjects: []string{filter, "aside"}, Replicas: 1, Duplicates: s.Window,
		AllowBatchPublish: s.Batches, Metadata: map[string]string{"_nats.level": "4"},
	}
	if s.Replicated {
		cfg.Replicas = 3
	}
	if s.Large {
		cfg.MaxMsgSize = sizeLimit
	}
	switch s.Target {
	case Queue:
		cfg.Retention = js.WorkQueuePolicy
	case Bucket:
		cfg.MaxMsgsPerSubject = 1
	case Limits, Replica:
	}
	return cfg
}
