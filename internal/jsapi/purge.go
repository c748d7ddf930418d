package jsapi

import "context"

// Purge removes the messages on subject, up to and including sequence last.
func (s Stream) Purge(ctx context.Context, subject string, last uint64) error {
	_, err := call[struct{}](ctx, s.Conn, "STREAM.PURGE."+s.Name, struct {
		Filter string `json:"filter"`
		Below  uint64 `json:"seq"`
	}{subject, last + 1})
	return err
}
