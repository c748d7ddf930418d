// Command sink is the server of the HTTP and Kafka benchmarks: it takes messages
// as fast as it can, and says how many at /count. Under /slow/DURATION/ it waits
// that long first. It prints its two addresses.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(6, "docs"))
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening", listener.Addr(), broker.ListenAddrs()[0])

	var requests atomic.Int64
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/count" {
			if rest, slow := strings.CutPrefix(r.URL.Path, "/slow/"); slow {
				delay, _ := time.ParseDuration(path.Dir(rest))
				time.Sleep(delay)
			}
			if _, err := io.Copy(io.Discard, r.Body); err == nil {
				requests.Add(1)
			}
			return
		}
		count := requests.Load()
		for _, partition := range broker.PartitionInfos("docs") {
			count += partition.HighWatermark
		}
		fmt.Fprint(w, count)
	})))
}
