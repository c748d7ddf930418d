package replicator_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/replicator"
)

// A replicator runs until its context ends. This one ends it after the last message.
func Example() {
	edge, stopEdge := startServer("tea", "milk")
	defer stopEdge()
	central, stopCentral := startServer()
	defer stopCentral()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cfg := &config.Config{
		Name:    "EDGE",
		Streams: []config.Flow{{Stream: "ORDERS", SourceServer: edge, TargetServer: central, TargetSubjectPrefix: "edge"}},
	}
	r, err := replicator.New(cfg, replicator.Options{
		Hooks: func(config.Flow) replicator.Hooks {
			return replicator.Hooks{Result: func(r replicator.Result) {
				fmt.Printf("%s %s to %s\n", r.Outcome, r.Message.Data, r.Message.Subject)
				if r.Message.Position.Seq == 2 {
					stop()
				}
			}}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := r.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// copied tea to edge.orders
	// copied milk to edge.orders
}

// Map makes a message of each word, and so none of an empty order.
func ExampleHooks() {
	edge, stopEdge := startServer("tea milk", "", "rice")
	defer stopEdge()
	central, stopCentral := startServer()
	defer stopCentral()

	hooks := replicator.Hooks{
		Map: func(m connector.Message) (lines []connector.Message) {
			for word := range bytes.FieldsSeq(m.Data) {
				lines = append(lines, connector.Message{Subject: m.Subject, Header: m.Header, Data: word})
			}
			return lines
		},
		Result: func(r replicator.Result) {
			fmt.Printf("order %d: %s %q\n", r.Message.Position.Seq, r.Outcome, r.Message.Data)
		},
	}
	cfg := &config.Config{Name: "EDGE", Streams: []config.Flow{{Stream: "ORDERS", SourceServer: edge, TargetServer: central}}}
	r, err := replicator.New(cfg, replicator.Options{
		Hooks: func(config.Flow) replicator.Hooks { return hooks },
		Once:  &replicator.Once{},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := r.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// order 1: copied "tea"
	// order 1: copied "milk"
	// order 2: skipped ""
	// order 3: copied "rice"
}

func ExampleReplicator_Status() {
	edge, stopEdge := startServer("tea", "milk", "rice")
	defer stopEdge()
	central, stopCentral := startServer()
	defer stopCentral()

	cfg := &config.Config{Name: "EDGE", Streams: []config.Flow{{Stream: "ORDERS", SourceServer: edge, TargetServer: central}}}
	r, err := replicator.New(cfg, replicator.Options{Once: &replicator.Once{}})
	if err != nil {
		log.Fatal(err)
	}
	if err := r.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	for _, flow := range r.Status().Flows {
		fmt.Println(flow.Stream, flow.State, flow.Copied)
	}
	// Output: ORDERS stopped 3
}

// startServer starts a server with no port. Any orders are put in a stream, ORDERS.
func startServer(orders ...string) (s *server.Server, stop func()) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	store, err := os.MkdirTemp("", "example")
	must(err)
	s, err = server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: store})
	must(err)
	s.Start()

	if len(orders) > 0 {
		nc, err := nats.Connect("", nats.InProcessServer(s))
		must(err)
		defer nc.Close()
		js, err := nc.JetStream(nats.MaxWait(time.Minute))
		must(err)
		_, err = js.AddStream(&nats.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}})
		must(err)
		for _, order := range orders {
			_, err := js.Publish("orders", []byte(order))
			must(err)
		}
	}
	return s, func() {
		s.Shutdown()
		must(os.RemoveAll(store))
	}
}
