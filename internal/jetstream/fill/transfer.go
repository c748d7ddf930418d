package fill

import (
	"context"
	"encoding/json"
)

// Progress is reported after this many bytes.
const progressStep = 256 << 10

// transfer takes what is read from a source, over any number of tries, and encodes each message once.
type transfer struct {
	job      Job
	encoder  encoder
	progress *progress
	made     *product
	// afterBegin and beforeEnd keep the restore's turns.
	afterBegin, beforeEnd func() error
	// origins is nil unless the stream has sources.
	origins *origins

	hasBegun bool
	// last is the sequence that the stream will end at.
	last uint64
	// seq and time are those of the latest of count messages.
	seq, count uint64
	time       int64
	// err is a failure on the target's side, which no further reading mends.
	err error
}

func (t *transfer) begin(held extent, consumers []consumer) error {
	t.hasBegun, t.last = true, held.LastSeq
	t.err = t.encoder.begin(held, t.chosen(consumers, t.encoder.wantsConsumersFirst()))
	if t.err == nil {
		t.err = t.afterBegin()
	}
	return t.err
}

// add passes over a message that it has had, or that came after the fill began.
func (t *transfer) add(ctx context.Context, m *message) error {
	if m.seq <= t.seq || m.seq > t.last {
		return nil
	}
	size := len(m.subject) + len(m.header) + len(m.body)
	if t.job.Pace != nil {
		if t.err = t.job.Pace(ctx, 1, size); t.err != nil {
			return t.err
		}
	}
	if t.origins != nil {
		m.header = t.origins.carry(m.header)
	}
	if t.err = t.encoder.add(m); t.err != nil {
		return t.err
	}
	t.seq, t.time = m.seq, m.time
	t.count++
	t.progress.add(m.seq, size)
	if t.job.Pace != nil {
		t.progress.flush()
	}
	return nil
}

func (t *transfer) end(consumers []consumer) error {
	t.progress.flush()
	places, err := t.places()
	if err != nil {
		return err
	}
	if t.err = t.beforeEnd(); t.err != nil {
		return t.err
	}
	return t.encoder.end(t.chosen(consumers, !t.encoder.wantsConsumersFirst()), places)
}

// places gives the content of placesFile, or nil if the stream can do without.
func (t *transfer) places() ([]byte, error) {
	switch isReported := hasArchive(t.job.SourceInfo); {
	case t.origins == nil:
	case isReported && t.made.format == blocksWithPlaces:
		return t.origins.encode(), nil
	case len(t.made.config.Sources) == 0: // it takes nothing from them
	case isReported:
		return nil, t.origins.checkShown()
	case t.count < t.last:
		t.origins.warnUnshown(t.job.Log)
	}
	return nil, nil
}

// chosen gives the consumers to restore, if it is their turn.
func (t *transfer) chosen(all []consumer, isTheirTurn bool) (chosen []consumer) {
	if !isTheirTurn || t.job.Consumer == nil {
		return nil
	}
	for _, c := range all {
		if !c.isApplications() || t.made.misplacesRelativeStarts && startsAtTheEnd(c.Config) {
			continue
		}
		var ok bool
		if c.Config, ok = t.job.Consumer(c.Config); ok {
			c.State.limitTo(t.last)
			chosen = append(chosen, c)
		}
	}
	return chosen
}

// startsAtTheEnd reports whether a consumer's deliver policy depends on what the stream holds when the consumer is made.
func startsAtTheEnd(config json.RawMessage) bool {
	var cfg struct {
		Policy string `json:"deliver_policy"`
	}
	_ = json.Unmarshal(config, &cfg) // the target refuses one that cannot be read
	return cfg.Policy == "new" || cfg.Policy == "last" || cfg.Policy == "last_per_subject"
}

// progress counts each message once, even if the stream is filled twice.
type progress struct {
	report          func(messages, bytes uint64)
	seq             uint64
	messages, bytes uint64
}

func (p *progress) add(seq uint64, size int) {
	if seq <= p.seq {
		return
	}
	p.seq = seq
	p.messages++
	p.bytes += uint64(size)
	if p.bytes >= progressStep {
		p.flush()
	}
}

func (p *progress) flush() {
	if p.report != nil && p.messages > 0 {
		p.report(p.messages, p.bytes)
	}
	p.messages, p.bytes = 0, 0
}
