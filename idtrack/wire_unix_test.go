//go:build unix

package idtrack

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestATableOverTheLimitIsRefused(t *testing.T) {
	// A mapping takes no memory until it is touched, whereas make may clear all of it.
	room, err := unix.Mmap(-1, 0, maxTransfer, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	natstest.Must(t, err)
	defer func() { natstest.Must(t, unix.Munmap(room)) }()

	a := assembly{parts: 1, data: room[:maxTransfer-1]}
	if !a.add(frame{part: 1, data: []byte{0}}) || a.tooLarge {
		t.Fatal("a table at the limit was refused")
	}
	if a.add(frame{part: 2, data: []byte{0}}) || !a.tooLarge {
		t.Fatal("a table over the limit was not refused as too large")
	}
}
