package election_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/election"
)

func Example() {
	nc, err := nats.Connect(nats.DefaultURL, nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	elector, err := election.New(nc, election.Options{Bucket: "LEADERS"})
	if err != nil {
		log.Fatal(err)
	}

	// Run outlives Lead, so that it can release the key.
	running, stop := context.WithCancel(context.Background())
	var done sync.WaitGroup
	defer done.Wait()
	defer stop()
	done.Go(func() {
		if err := elector.Run(running); err != nil {
			log.Print(err)
		}
	})

	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	elector.Lead(ctx, "reports", func(ctx context.Context) {
		log.Print("leading")
		<-ctx.Done()
		log.Print("stopping: ", context.Cause(ctx))
	})
}
