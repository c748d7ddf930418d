package jetstream

import (
	"context"
	"reflect"
	"slices"
	"sync"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Survey is what the checks of one configuration have learned of its accounts. Each is asked once, and the
// streams that would be created count against its limits together. The zero value is ready, and nil remembers nothing.
type Survey struct {
	mu       sync.Mutex
	accounts []*Account
}

// Account is one account of a [Survey].
type Account struct {
	at config.Endpoint

	listing    sync.Once
	streams    []*js.StreamInfo
	streamsErr error

	mu      sync.Mutex
	info    *js.AccountInfo
	infoErr error
	// planned has the streams that would be created, by name.
	planned map[string]Reservation
	// reserved is the sum of their max_bytes.
	reserved map[js.StorageType]int64
}

// Reservation is what was found of a stream that would be created.
type Reservation struct {
	Found []connector.Finding
	// Before is the max_bytes of the streams with the same storage that were counted before it.
	Before int64
}

// Refused reports whether the account has no room for the stream.
func (r Reservation) Refused() bool {
	return slices.ContainsFunc(r.Found, func(f connector.Finding) bool { return f.Severity == connector.Failure })
}

// At gives the account that an endpoint leads to.
func (s *Survey) At(endpoint config.Endpoint) *Account {
	if s == nil {
		s = &Survey{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, account := range s.accounts {
		if account.at.URL == endpoint.URL && account.at.Server == endpoint.Server && reflect.DeepEqual(account.at, endpoint) {
			return account
		}
	}
	account := &Account{at: endpoint, planned: map[string]Reservation{}, reserved: map[js.StorageType]int64{}}
	s.accounts = append(s.accounts, account)
	return account
}

// Streams is [jsapi.Streams].
func (a *Account) Streams(ctx context.Context, conn *natsconn.Conn) ([]*js.StreamInfo, error) {
	a.listing.Do(func() { a.streams, a.streamsErr = jsapi.Streams(ctx, conn) })
	return a.streams, a.streamsErr
}

// Limits calls look with the account's limits and usage, unless they cannot be seen.
func (a *Account) Limits(ctx context.Context, conn *natsconn.Conn, look func(*js.AccountInfo)) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.info == nil && a.infoErr == nil {
		a.info, a.infoErr = jsapi.Account(ctx, conn)
	}
	if a.infoErr == nil {
		look(a.info)
	}
	return a.infoErr
}

// Reserve counts a stream that would be created, once, and gives what check first found of it. Call it from [Account.Limits].
func (a *Account) Reserve(cfg *js.StreamConfig, check func() []connector.Finding) Reservation {
	r, known := a.planned[cfg.Name]
	if known {
		return r
	}
	r = Reservation{Found: check(), Before: a.reserved[cfg.Storage]}
	a.planned[cfg.Name] = r
	if !r.Refused() {
		jsapi.Reserve(a.info, cfg)
		a.reserved[cfg.Storage] += max(cfg.MaxBytes, 0)
	}
	return r
}
