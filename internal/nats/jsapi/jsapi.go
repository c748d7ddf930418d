// Package jsapi calls the JetStream API for one stream.
//
// Unlike nats.go's own client, a call fails at once when the connection is
// lost or the account may not make it, and a message is always read from the
// stream's leader, never from a replica that may be behind.
package jsapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// The server's error codes that sr acts on.
const (
	AccountFull       jetstream.ErrorCode = 10002
	NoPeers           jetstream.ErrorCode = 10005
	ServerFull        jetstream.ErrorCode = 10023
	UnknownField      jetstream.ErrorCode = 10025
	TooManyConsumers  jetstream.ErrorCode = 10026
	NotEnabled        jetstream.ErrorCode = 10039
	MessageTooLarge   jetstream.ErrorCode = 10054
	StreamExists      jetstream.ErrorCode = 10058
	StreamNotFound    jetstream.ErrorCode = 10059
	SubjectsOverlap   jetstream.ErrorCode = 10065
	WrongLastSequence jetstream.ErrorCode = 10071
	NoReplicas        jetstream.ErrorCode = 10074
	HeaderTooLarge    jetstream.ErrorCode = 10097
	RollupRefused     jetstream.ErrorCode = 10111
	NoTier            jetstream.ErrorCode = 10120
	ReplicasMustMatch jetstream.ErrorCode = 10134
	IDInFlight        jetstream.ErrorCode = 10158
	WriteInFlight     jetstream.ErrorCode = 10164
	InvalidTTL        jetstream.ErrorCode = 10165
	InvalidReset      jetstream.ErrorCode = 10204
	BatchesDisabled   jetstream.ErrorCode = 10205
	UnknownBatch      jetstream.ErrorCode = 10208
	TooManyBatches    jetstream.ErrorCode = 10211

	ClusterUnavailable jetstream.ErrorCode = 10008
	StreamMismatch     jetstream.ErrorCode = 10060
	SnapshotRefused    jetstream.ErrorCode = 10064
	MaxBytesRequired   jetstream.ErrorCode = 10113
	RestoreOverStream  jetstream.ErrorCode = 10130

	consumerNotFound jetstream.ErrorCode = 10014
	noMemory         jetstream.ErrorCode = 10028
	noStorage        jetstream.ErrorCode = 10047
	streamTooLarge   jetstream.ErrorCode = 10122
	messageNotFound  jetstream.ErrorCode = 10037
	sequenceNotFound jetstream.ErrorCode = 10043
	ackLimitTooHigh  jetstream.ErrorCode = 10121
	lifetimeTooLong  jetstream.ErrorCode = 10153
)

// WhySilent is all that can be said of a server that does not answer: it tells only its log of a write that failed.
const WhySilent = "see the servers' logs: the stream may have no leader, or a server whose disk has been full and that needs a restart"

// Is reports whether err is a reply of the server with one of the codes.
func Is(err error, codes ...jetstream.ErrorCode) bool {
	reply, ok := errors.AsType[*Error](err)
	for _, code := range codes {
		if ok && reply.Code == code {
			return true
		}
	}
	return false
}

// Error is a refusal by the server.
type Error struct {
	// Status is as in HTTP: 400 blames the request, and 503 the moment.
	Status      int                 `json:"code"`
	Code        jetstream.ErrorCode `json:"err_code"`
	Description string              `json:"description"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s (%d)", e.Description, e.Code) }

// The API levels that brought what sr uses.
const (
	LevelGetByTime = 1 // 2.11
	LevelPrechecks = 2 // 2.12: a replicated stream checks a write before it proposes it
	LevelBatches   = 4 // 2.14: fast batches and consumer reset
	// LevelNewTimeOnRestore is 2.15, from which a restored stream has a creation time of its own.
	LevelNewTimeOnRestore = 5
	// LevelArchive is 2.15, from which a snapshot is an archive of messages.
	LevelArchive = 5
)

// Level is the API level of the server that gave info; 0 before 2.11.
func Level(info *jetstream.StreamInfo) int {
	level, _ := strconv.Atoi(info.Config.Metadata["_nats.level"])
	return level
}

// Stream is a stream by its name. It need not exist.
type Stream struct {
	Conn *natsconn.Conn
	Name string
}

// call sends request, which nil leaves empty, and decodes the reply.
func call[Reply any](ctx context.Context, conn *natsconn.Conn, subject string, request any) (*Reply, error) {
	var body []byte
	if request != nil {
		var err error
		if body, err = json.Marshal(request); err != nil {
			return nil, err
		}
	}
	data, err := conn.Ask(ctx, "$JS.API."+subject, body)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return nil, fmt.Errorf("JetStream is off or not ready: %w", err)
	case errors.Is(err, nats.ErrTimeout):
		return nil, fmt.Errorf("%w; %s", err, WhySilent)
	case err != nil:
		return nil, err
	}
	return Decode[Reply](data)
}
