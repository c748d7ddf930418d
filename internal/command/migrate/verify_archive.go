package migrate

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server/archive"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/snapshot"
)

// This file reads a stream by snapshot, with the server's own decoder rather than the one that fills a replica.

// readArchive visits a stream's messages in order, until visit returns an error. A message is valid only during the call.
// The server must be of 2.15 or later. window is how many compressed bytes may be on their way.
func readArchive(ctx context.Context, stream jsapi.Stream, window int, visit func(*connector.Message) error) error {
	chunks, err := snapshot.Open(ctx, stream, snapshot.Options{Window: window})
	if err != nil {
		return err
	}
	defer chunks.Close()
	return decodeArchive(archive.NewReader(s2.NewReader(chunks)), visit)
}

func decodeArchive(entries *archive.Reader, visit func(*connector.Message) error) error {
	const maxEntry = 1 << 30
	var m connector.Message
	var buffer bytes.Buffer // it grows only as bytes arrive, so a damaged length costs no memory
	for {
		entry, err := entries.Next()
		switch {
		case err != nil:
			return fmt.Errorf("the snapshot is incomplete: %w", err)
		case entry.Sequence == 0 && entry.Name == "": // the mark of the end
			return nil
		case entry.Sequence == 0: // the stream's state
			continue
		case entry.HeaderSize+entry.PayloadSize > maxEntry:
			return errors.New("the snapshot is damaged")
		}
		buffer.Reset()
		if _, err := buffer.ReadFrom(entries); err != nil {
			return fmt.Errorf("the snapshot is incomplete: %w", err)
		}
		payload := buffer.Bytes()
		m.Subject, m.Position.Seq = entry.Name, entry.Sequence
		m.RawHeader, m.Data = payload[:entry.HeaderSize], payload[entry.HeaderSize:]
		if err := visit(&m); err != nil {
			return err
		}
	}
}
