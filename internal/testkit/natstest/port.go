package natstest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// Ports in this range are not given to outgoing connections, so one stays free while its server is down.
const firstPort, lastPort = 12000, 32000

// FreePort reserves a TCP port on 127.0.0.1 until the test ends.
func FreePort(t testing.TB) int {
	t.Helper()
	var err error
	for range 100 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		// The UDP port of the same number is the lock that keeps other test processes off it.
		var lock net.PacketConn
		if lock, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		var trial net.Listener
		if trial, err = net.Listen("tcp", loopback(port)); err != nil {
			lock.Close()
			continue
		}
		trial.Close()
		t.Cleanup(func() { lock.Close() })
		return port
	}
	t.Fatalf("no free port: %v", err)
	return 0
}

// FreeAddr is [FreePort] with its host.
func FreeAddr(t testing.TB) string {
	t.Helper()
	return loopback(FreePort(t))
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
