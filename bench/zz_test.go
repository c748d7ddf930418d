package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/srtest"
)

func BenchmarkZ(b *testing.B) {
	count := scaled(500_000)
	source := keyedSource(b, orders(1), slices.Values(keyedDocuments(count)))
	server := kafkaServer(b)
	if os.Getenv("H") != "" { server = httpServer(b, 0) }
	run := 0
	vs := strings.Split(os.Getenv("V"), ";")
	rates, cpus, peaks := make([][]float64, len(vs)), make([][]float64, len(vs)), make([][]float64, len(vs))
	for range 3 {
		for i, v := range vs {
			run++
			f := strings.Split(v, "|")
			*srFlag = "/tmp/tg/" + f[0]
			r, p, c := server.bySR(b, srtest.Flow("ORDERS", source.URL(), server.url, append(append(server.settings(run), fmt.Sprint("name: run", run)), f[1:]...)...), count)
			rates[i], cpus[i], peaks[i] = append(rates[i], r), append(cpus[i], c), append(peaks[i], p)
		}
	}
	for i, v := range vs {
		fmt.Printf("%s rate %.0f cpu %.2f peak %.0f\n", v, rates[i], cpus[i], peaks[i])
	}
}
