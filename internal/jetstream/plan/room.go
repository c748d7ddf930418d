package plan

import (
	"errors"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
)

// RoomCheck names the findings about room.
const RoomCheck = "target room"

// CheckAccount holds a stream that would be created against its account's limits. sourceBytes is what the source holds.
// The limits of the servers themselves are not shown to an account.
func CheckAccount(account *js.AccountInfo, cfg js.StreamConfig, sourceBytes uint64) []connector.Finding {
	tier, replicas := account.Tier, int64(max(cfg.Replicas, 1))
	if own, ok := account.Tiers[fmt.Sprint("R", replicas)]; ok {
		tier, replicas = own, 1 // a tier counts a stream's bytes once
	}
	limits := &tier.Limits
	total, each, reserved, used := limits.MaxStore, limits.StoreMaxStreamBytes, tier.ReservedStore, tier.Store
	if cfg.Storage == js.MemoryStorage {
		total, each, reserved, used = limits.MaxMemory, limits.MemoryMaxStreamBytes, tier.ReservedMemory, tier.Memory
	}

	var err error
	remedy := "set a lower target_max_bytes, or raise the account's limit"
	switch {
	case limits.MaxStreams > 0 && tier.Streams >= limits.MaxStreams:
		err, remedy = fmt.Errorf("the account has all the %d streams that it may", limits.MaxStreams), "raise its max_streams"
	case limits.MaxBytesRequired && cfg.MaxBytes <= 0:
		err, remedy = errors.New("the account requires every stream to have max_bytes"), "set target_max_bytes"
	case each > 0 && cfg.MaxBytes > each:
		err = fmt.Errorf("the stream would have a max_bytes of %d, and the account allows %d", cfg.MaxBytes, each)
	case total > 0 && cfg.MaxBytes > (total-int64(reserved))/replicas:
		err = fmt.Errorf("the stream would reserve %d bytes, and the account has %d left", cfg.MaxBytes*replicas, total-int64(reserved))
	case total > 0 && cfg.MaxBytes <= 0 && int64(sourceBytes)*replicas > total-int64(used):
		detail := fmt.Sprintf("the source holds %d bytes, and the account has %d left", sourceBytes, total-int64(used))
		return []connector.Finding{finding.Warning(RoomCheck, detail, "raise the account's limit, unless the flow selects less than that")}
	default:
		return nil
	}
	return []connector.Finding{finding.Failure(RoomCheck, err, remedy)}
}

// CheckRoom looks for a stream that refuses messages when it is full, and is.
func CheckRoom(info *js.StreamInfo) []connector.Finding {
	cfg, state := &info.Config, &info.State
	full := cfg.MaxMsgs > 0 && int64(state.Msgs) >= cfg.MaxMsgs || cfg.MaxBytes > 0 && int64(state.Bytes)+copyOverhead > cfg.MaxBytes
	if !full || cfg.Discard != js.DiscardNew {
		return nil
	}
	const remedy = "raise its max_msgs or max_bytes"
	err := fmt.Errorf("stream %s is full, and refuses new messages", cfg.Name)
	if cfg.Retention != js.LimitsPolicy || cfg.MaxAge > 0 { // it makes room by itself
		return []connector.Finding{finding.Warning(RoomCheck, err.Error()+" for now", remedy)}
	}
	return []connector.Finding{finding.Failure(RoomCheck, err, remedy)}
}
