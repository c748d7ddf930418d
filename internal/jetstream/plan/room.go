package plan

import (
	"errors"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// RoomCheck names the findings about room.
const RoomCheck = "target room"

// Fit changes a stream that is to be created so that its account allows it, as far as the flow leaves that open.
func (from Source) Fit(account *js.AccountInfo, cfg js.StreamConfig) js.StreamConfig {
	if from.Flow.TargetReplicas == 0 {
		cfg.Replicas = jsapi.NearestTier(account, cfg.Replicas)
	}
	room, ok := jsapi.RoomFor(account, &cfg)
	if ok && room.Total == 0 && cfg.Storage == js.MemoryStorage {
		cfg.Storage = js.FileStorage
	}
	if _, err := refusal(account, &cfg); err != nil {
		from.Tight = true
		cfg.MaxBytes = from.Config(false).MaxBytes
	}
	return cfg
}

// AskLess gives up what a server has refused of a new stream, if the copy can do without it. It reports whether there was any such thing.
func (from Source) AskLess(cfg js.StreamConfig, refusal error) (js.StreamConfig, bool) {
	from.Tight = true
	tight := from.Config(false).MaxBytes
	window, windowTooLong := jsapi.WindowLimit(refusal)
	switch {
	case jsapi.Is(refusal, jsapi.UnknownField) && cfg.AllowBatchPublish: // a server before 2.14
		cfg.AllowBatchPublish = false
	case jsapi.Is(refusal, jsapi.UnknownField) && cfg.AllowAtomicPublish: // before 2.12
		cfg.AllowAtomicPublish = false
	case windowTooLong && window < cfg.Duplicates:
		cfg.Duplicates = window
	case jsapi.IsNoRoom(refusal) && tight < cfg.MaxBytes:
		cfg.MaxBytes = tight
	default:
		return cfg, false
	}
	return cfg, true
}

// FitGrowth is the max_bytes that an existing stream ends up with, when it is to be raised to wanted.
func (from Source) FitGrowth(account *js.AccountInfo, cfg *js.StreamConfig, wanted int64) int64 {
	room, _ := jsapi.RoomFor(account, cfg)
	from.Tight = true
	for _, size := range []int64{wanted, from.wanted(cfg).MaxBytes} {
		tooLarge := room.Each > 0 && size > room.Each || room.Total >= 0 && (size-cfg.MaxBytes)*room.Copies > room.Total-room.Reserved
		if size <= 0 && !room.Limits.MaxBytesRequired && wanted <= 0 || size >= cfg.MaxBytes && size > 0 && !tooLarge {
			return size
		}
	}
	return cfg.MaxBytes
}

// refusal says why an account would not let a stream be created.
func refusal(account *js.AccountInfo, cfg *js.StreamConfig) (remedy string, err error) {
	const lower = "set a lower target_max_bytes, or raise the account's limit"
	room, ok := jsapi.RoomFor(account, cfg)
	switch {
	case !ok:
		return "change target_replicas, or give the account that tier", noTier(cfg)
	case room.Limits.MaxStreams > 0 && room.Streams >= room.Limits.MaxStreams:
		return "raise its max_streams", fmt.Errorf("the account has reached its limit of %s, with those that will be created", finding.Count(room.Limits.MaxStreams, "stream"))
	case room.Total == 0:
		return "give the account some", fmt.Errorf("the account may use no %v storage", cfg.Storage)
	case room.Limits.MaxBytesRequired && cfg.MaxBytes <= 0:
		return "set target_max_bytes", errors.New("the account requires every stream to have max_bytes")
	case room.Each > 0 && cfg.MaxBytes > room.Each:
		return lower, fmt.Errorf("the stream would have a max_bytes of %d, and the account allows %d", cfg.MaxBytes, room.Each)
	case room.Total > 0 && max(cfg.MaxBytes, 1) > (room.Total-room.Reserved)/room.Copies:
		return lower, fmt.Errorf("the stream would reserve %d bytes, and the account has %d left", max(cfg.MaxBytes, 1)*room.Copies, room.Total-room.Reserved)
	}
	return "", nil
}

func noTier(cfg *js.StreamConfig) error {
	return fmt.Errorf("the account has no tier R%d, for streams with that many replicas", max(cfg.Replicas, 1))
}

// CheckAccount holds a stream that would be created against its account's limits. backlog is the bytes that await copying.
func CheckAccount(account *js.AccountInfo, cfg js.StreamConfig, backlog uint64) []connector.Finding {
	if remedy, err := refusal(account, &cfg); err != nil {
		return []connector.Finding{finding.Failure(RoomCheck, err, remedy)}
	}
	return CheckUsage(account, cfg, backlog)
}

// CheckCluster warns of a new stream whose room is limited by a cluster's servers alone. They do not show that to an account.
func CheckCluster(account *js.AccountInfo, cfg js.StreamConfig) []connector.Finding {
	if room, ok := jsapi.RoomFor(account, &cfg); !ok || room.Total >= 0 || cfg.MaxBytes <= 0 {
		return nil
	}
	detail := fmt.Sprintf("max_bytes will reserve %d bytes on each server that holds the stream, and a cluster does not show whether they have that", cfg.MaxBytes)
	return []connector.Finding{finding.Warning(RoomCheck, detail, "look at nats server report jetstream, or give the account a limit")}
}

// CheckUsage looks for an account that has no room for what a stream is to store.
func CheckUsage(account *js.AccountInfo, cfg js.StreamConfig, backlog uint64) []connector.Finding {
	room, ok := jsapi.RoomFor(account, &cfg)
	left := room.Total - room.Used
	if cfg.MaxBytes > 0 {
		backlog = min(backlog, uint64(cfg.MaxBytes))
	}
	switch {
	case !ok:
		return []connector.Finding{finding.Failure(RoomCheck, noTier(&cfg), "change the stream's replicas, or give the account that tier")}
	case room.Total < 0:
	case left < copyOverhead*room.Copies:
		return []connector.Finding{finding.Failure(RoomCheck, fmt.Errorf("the account has used its %d bytes", room.Total), "raise the account's limit")}
	case int64(backlog)*room.Copies > left:
		detail := fmt.Sprintf("the source holds %d bytes to copy, and the account has %d left", backlog, left)
		return []connector.Finding{finding.Warning(RoomCheck, detail, "raise the account's limit, unless the flow selects less than that")}
	}
	return nil
}

// CheckSubjects looks for subjects that a server gives only to a stream with no_ack, which cannot confirm a copy.
func CheckSubjects(patterns []string) error {
	for _, pattern := range patterns {
		isServers := Overlap([]string{pattern}, []string{"$JS.>", "$JSC.>", "$NRG.>", "$SYS.>"})
		if isServers && !covered([]string{"$JS.EVENT.>", "$SYS.ACCOUNT.>"}, pattern) {
			return fmt.Errorf("%s overlaps the server's own subjects", pattern)
		}
	}
	return nil
}

// Load is some messages, and their size without the headers that copies gain.
type Load struct{ Msgs, Bytes uint64 }

// CheckRoom looks for a stream that refuses messages when it is full, and either is full or cannot hold what is sure to come.
func CheckRoom(info *js.StreamInfo, sure Load) []connector.Finding {
	const leastOverhead = 64 // less than the headers of any copy
	cfg, state := &info.Config, &info.State
	exceeds := func(msgs, bytes uint64) bool {
		return cfg.MaxMsgs > 0 && msgs > uint64(cfg.MaxMsgs) || cfg.MaxBytes > 0 && bytes > uint64(cfg.MaxBytes)
	}
	replaces := cfg.MaxMsgsPerSubject > 0 && !cfg.DiscardNewPerSubject || cfg.AllowRollup
	var err error
	switch {
	case cfg.Discard != js.DiscardNew:
		return nil
	case exceeds(state.Msgs+1, state.Bytes+copyOverhead):
		err = fmt.Errorf("stream %s is full, and refuses new messages", cfg.Name)
	case !replaces && exceeds(sure.Msgs, sure.Bytes+sure.Msgs*leastOverhead):
		err = fmt.Errorf("stream %s has no room for %s with the added headers, and will refuse some", cfg.Name, finding.Count(sure.Msgs, "message"))
	default:
		return nil
	}
	const remedy = "raise its max_msgs or max_bytes"
	if cfg.Retention != js.LimitsPolicy || cfg.MaxAge > 0 { // it makes room by itself
		return []connector.Finding{finding.Warning(RoomCheck, err.Error()+" for now", remedy)}
	}
	return []connector.Finding{finding.Failure(RoomCheck, err, remedy)}
}
