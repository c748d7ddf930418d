package jsapi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Account gives the account's limits, and how much of them it uses.
func Account(ctx context.Context, conn *natsconn.Conn) (*jetstream.AccountInfo, error) {
	return call[jetstream.AccountInfo](ctx, conn, "INFO", nil)
}

// Room is what an account allows a stream of some storage and number of replicas.
type Room struct {
	jetstream.Tier
	// Total is the limit on all such streams, or negative. Each is the limit on one's max_bytes, if it is positive.
	Total, Each    int64
	Reserved, Used int64
	// Copies is how many times a stream's bytes count. A tier counts them once.
	Copies int64
}

func tierName(replicas int) string { return fmt.Sprint("R", max(replicas, 1)) }

// RoomFor reports false if the account has tiers, and none for the stream.
func RoomFor(account *jetstream.AccountInfo, cfg *jetstream.StreamConfig) (Room, bool) {
	room, ok := Room{Tier: account.Tier, Copies: int64(max(cfg.Replicas, 1))}, true
	if len(account.Tiers) > 0 {
		room.Tier, ok = account.Tiers[tierName(cfg.Replicas)]
		room.Copies = 1
	}
	room.Total, room.Each = room.Limits.MaxStore, room.Limits.StoreMaxStreamBytes
	room.Reserved, room.Used = int64(room.ReservedStore), int64(room.Store)
	if cfg.Storage == jetstream.MemoryStorage {
		room.Total, room.Each = room.Limits.MaxMemory, room.Limits.MemoryMaxStreamBytes
		room.Reserved, room.Used = int64(room.ReservedMemory), int64(room.Memory)
	}
	if len(account.Tiers) > 0 { // its usage is that of all replicas
		room.Used /= int64(max(cfg.Replicas, 1))
	}
	return room, ok
}

// Reserve counts a stream in account, as creating it would.
func Reserve(account *jetstream.AccountInfo, cfg *jetstream.StreamConfig) {
	room, ok := RoomFor(account, cfg)
	bytes := uint64(max(cfg.MaxBytes, 0) * room.Copies)
	room.Streams++
	if cfg.Storage == jetstream.MemoryStorage {
		room.ReservedMemory += bytes
	} else {
		room.ReservedStore += bytes
	}
	if len(account.Tiers) == 0 {
		account.Tier = room.Tier
	} else if ok {
		account.Tiers[tierName(cfg.Replicas)] = room.Tier
	}
}

// NearestTier is the number of replicas that the account allows which is closest to the one given. More is preferred to fewer.
func NearestTier(account *jetstream.AccountInfo, replicas int) int {
	const most = 5
	replicas = max(replicas, 1)
	for step := range 2 * most {
		candidate := replicas + step
		if candidate > most {
			candidate = most - step
		}
		if tier, ok := account.Tiers[tierName(candidate)]; ok && candidate > 0 && (tier.Limits.MaxStore != 0 || tier.Limits.MaxMemory != 0) {
			return candidate
		}
	}
	return replicas
}

// SmallMaxBytes is a max_bytes for a stream that holds little, such as an election's bucket. It leaves the account's room to others.
func SmallMaxBytes(account *jetstream.AccountInfo, cfg *jetstream.StreamConfig) int64 {
	const least, most, share = 256 << 10, 64 << 20, 32
	size := int64(most)
	room, _ := RoomFor(account, cfg)
	if room.Total > 0 {
		size = min(size, max(room.Total/room.Copies/share, least))
	}
	if room.Each > 0 {
		size = min(size, room.Each)
	}
	return size
}

// IsNoRoom reports whether a stream was refused for its size, by the account or by the servers.
func IsNoRoom(err error) bool {
	return Is(err, AccountFull, ServerFull, noMemory, noStorage, streamTooLarge) || Is(err, NoPeers) && strings.Contains(err.Error(), "insufficient")
}

// WindowLimit is the servers' limit on a duplicate window, if a stream was refused for that. Only the refusal's words tell it.
func WindowLimit(err error) (time.Duration, bool) {
	reply, ok := errors.AsType[*Error](err)
	if !ok || !strings.Contains(reply.Description, "duplicates window") {
		return 0, false
	}
	_, text, _ := strings.Cut(reply.Description, "server limit of ")
	limit, err := time.ParseDuration(text)
	return limit, err == nil
}
