package fill

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// errorFile is where a server says why a tar of blocks is incomplete.
const errorFile = "errors.txt"

// decodeBlocks reads a tar of blocks. It visits every message that they hold, those that have been deleted too,
// and says whether it is its block's first. The consumers come last.
func decodeBlocks(from io.Reader, stream string, visit func(m *message, startsBlock bool) error) ([]consumer, error) {
	files := tar.NewReader(from)
	in := &input{from: files}
	var consumers []consumer
	var config json.RawMessage // of the consumer whose state follows
	for {
		file, err := files.Next()
		if errors.Is(err, io.EOF) {
			return consumers, nil
		} else if err != nil {
			return nil, err
		}
		name := strings.ReplaceAll(file.Name, `\`, "/") // as a server on Windows writes it
		isConsumers := strings.HasPrefix(name, consumersDir)
		switch index, isBlock := blockIndex(name); {
		case isBlock:
			err = decodeBlock(in, file.Size, stream, index, visit)
		case name == errorFile:
			text, _ := in.take(uint64(file.Size))
			err = fmt.Errorf("the server has given the snapshot up: %s", text)
		case isConsumers && path.Base(name) == configFile:
			config, err = decodeConsumerConfig(in, file.Size)
		case isConsumers && path.Base(name) == stateFile:
			c := consumer{name: path.Base(path.Dir(name)), Config: config}
			var data []byte
			if data, err = in.take(uint64(file.Size)); err == nil {
				c.State, err = decodeState(data)
			}
			consumers, config = append(consumers, c), nil
		}
		if err != nil {
			return nil, err
		}
	}
}

func blockIndex(name string) (index int, ok bool) {
	_, err := fmt.Sscanf(name, blockFileName, &index)
	return index, err == nil
}

func decodeBlock(in *input, size int64, stream string, index int, visit func(*message, bool) error) error {
	sum := blockChecksum(stream, index)
	var m message
	for isFirst := true; size > 0; {
		prefix, err := in.peek(recordPrefix)
		if err != nil {
			return err
		}
		length, err := recordLength(prefix)
		if err != nil {
			return err
		}
		record, err := in.take(uint64(length))
		if err != nil {
			return err
		}
		size -= int64(length)
		isMessage, err := parseRecord(record, &m, sum)
		if isMessage {
			err, isFirst = visit(&m, isFirst), false
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decodeConsumerConfig leaves out what the file store adds to a configuration.
func decodeConsumerConfig(in *input, size int64) (json.RawMessage, error) {
	text, err := in.take(uint64(size))
	if err != nil {
		return nil, err
	}
	var fields jsapi.RawConfig
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	delete(fields, "Created")
	delete(fields, "Name")
	return json.Marshal(fields)
}
