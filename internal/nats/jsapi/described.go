package jsapi

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go/jetstream"
)

// RawConfig is a stream's configuration by the server's JSON names. It keeps the fields that nats.go does not know.
type RawConfig map[string]json.RawMessage

// Set changes a field. The value is one that JSON can hold.
func (c RawConfig) Set(field string, value any) { c[field], _ = json.Marshal(value) }

// Decode gives the fields that nats.go knows.
func (c RawConfig) Decode() (cfg jetstream.StreamConfig, err error) {
	text, err := json.Marshal(c)
	if err == nil {
		err = json.Unmarshal(text, &cfg)
	}
	return cfg, err
}

// Described is a stream's info, and its configuration whole.
type Described struct {
	*jetstream.StreamInfo
	Raw RawConfig
}

// UnmarshalJSON reads a reply with a stream's info.
func (d *Described) UnmarshalJSON(reply []byte) error {
	var whole struct{ Config RawConfig }
	if err := json.Unmarshal(reply, &whole); err != nil {
		return err
	}
	d.Raw = whole.Config
	return json.Unmarshal(reply, &d.StreamInfo)
}

// Inspect is [Stream.Info] with the configuration whole.
func (s Stream) Inspect(ctx context.Context) (*Described, error) {
	return call[Described](ctx, s.Conn, "STREAM.INFO."+s.Name, nil)
}

// CreateRaw makes the stream.
func (s Stream) CreateRaw(ctx context.Context, cfg RawConfig) (*Described, error) {
	return call[Described](ctx, s.Conn, "STREAM.CREATE."+s.Name, cfg)
}

// Configure replaces the stream's configuration.
func (s Stream) Configure(ctx context.Context, cfg RawConfig) (*Described, error) {
	return call[Described](ctx, s.Conn, "STREAM.UPDATE."+s.Name, cfg)
}
