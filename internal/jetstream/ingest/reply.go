package ingest

import (
	"encoding/base64"
	"errors"
	"strconv"
	"strings"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Op is what a message does to a fast batch, as it stands in a reply subject.
type Op byte

// The operations. A plain publish is in no batch.
const (
	Plain  Op = 0
	Open   Op = '0'
	Append Op = '1'
	Commit Op = '2' // store this message, then end
	End    Op = '3' // end, storing nothing more
	Ping   Op = '4'
)

// PrefixLen is the length of [Config.BatchPrefix].
const PrefixLen = provenance.BatchIDLen - 2

// batchID repeats itself after 4,096 batches, long after the first has ended.
func batchID(prefix string, n uint16) string {
	return prefix + base64.RawURLEncoding.EncodeToString([]byte{byte(n >> 4), byte(n << 4)})[:2]
}

// Ref is what a publish's reply subject says. A fast batch has all its control there.
type Ref struct {
	Batch string
	// AckEvery asks for an ack after so many messages.
	AckEvery int
	// Seq counts a batch's messages from 1. For a plain publish it only tells one from the next.
	Seq uint64
	Op  Op
	// Probes, unless it is 0, is the message of Batch that a probe asks about. A probe is a batch of its own.
	Probes uint64
}

// AsksForAck is false for the zero value, which stands for a publish with no reply subject.
func (r Ref) AsksForAck() bool { return r != Ref{} }

// MaxBatchRef and MaxPlainRef bound what [Ref.Append] adds.
const (
	MaxBatchRef = provenance.BatchIDLen + len(".128.fail.4611686018427387904.0.$FI")
	MaxPlainRef = 1
)

// Append appends the end of a reply subject. The gap mode is "fail": the stream
// stores a batch in order, and ends it at the first message that is missing or refused.
func (r Ref) Append(subject []byte) []byte {
	if r.Op == Plain {
		return strconv.AppendUint(subject, r.Seq, 10)
	}
	subject = append(subject, r.Batch...)
	if r.Probes > 0 {
		subject = strconv.AppendUint(subject, r.Probes, 10)
	}
	subject = strconv.AppendInt(append(subject, '.'), int64(r.AckEvery), 10)
	subject = strconv.AppendUint(append(subject, ".fail."...), r.Seq, 10)
	return append(subject, '.', byte(r.Op), '.', '$', 'F', 'I')
}

// ParseRef reads what [Ref.Append] wrote.
func ParseRef(text string) (ref Ref, ok bool) {
	var err error
	tokens := strings.Split(text, ".")
	if len(tokens) == 1 {
		ref.Seq, err = strconv.ParseUint(text, 10, 64)
		return ref, err == nil
	}
	if len(tokens) != 6 || len(tokens[0]) < provenance.BatchIDLen || len(tokens[4]) != 1 {
		return ref, false
	}
	ref.Batch, ref.Op = tokens[0][:provenance.BatchIDLen], Op(tokens[4][0])
	ref.Probes, _ = strconv.ParseUint(tokens[0][provenance.BatchIDLen:], 10, 64)
	ref.AckEvery, _ = strconv.Atoi(tokens[1])
	ref.Seq, err = strconv.ParseUint(tokens[3], 10, 64)
	return ref, err == nil
}

// Reply is the stream's answer to a publish.
type Reply struct {
	Ref Ref
	Ack jsapi.Ack
	// Err is a refusal, which leaves Ack empty.
	Err error
}

// EndRequest is a ping that is ahead of any batch. The stream takes it for a gap, and so ends the batch.
func EndRequest(batch string) Ref { return Ref{Batch: batch, AckEvery: 1, Seq: Impossible, Op: Ping} }

// Ends reports whether a reply to an [EndRequest] shows that the batch will store nothing more.
// If it does not, another reply may follow, and the request is to be repeated if none does.
//
// A replicated stream may still be storing until its final ack. An unreplicated one is done when
// it reports the gap, and gives no final ack if the last message failed to be stored.
func (r Reply) Ends(awaitFinal bool) (bool, error) {
	switch {
	case jsapi.Is(r.Err, jsapi.UnknownBatch, jsapi.BatchesDisabled):
		return true, nil
	case errors.Is(r.Err, jsapi.ErrBusy):
		return false, nil
	case r.Err != nil:
		return false, r.Err
	case r.Ack.Type == jsapi.GapAck:
		return !awaitFinal, nil
	}
	return r.Ack.Type == jsapi.FinalAck, nil
}
