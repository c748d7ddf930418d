package e2e
import ("testing";"time";"encoding/json";"context"
"github.com/streamreplicator/sr/internal/testkit/natstest")
func TestDbg(t *testing.T) {
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	p.source.Stream(orders())
	p.fill(1, 10)
	config := p.config(asReplica, "target_replicas: 3")
	sr := replicate(t, config)
	p.expectSame()
	follower := p.stopFollower()
	p.fill(11, 20)
	p.expectSame()
	sr.Stop()
	show := func() { m,_ := p.target.Conn.Request("$JS.API.STREAM.INFO.ORDERS",nil,time.Second); var v struct{Cluster json.RawMessage}; if m!=nil {json.Unmarshal(m.Data,&v)}; t.Log(follower.Name,string(v.Cluster)) }
	exits(t, 0, byFile(t, "cutover", config, "--yes", "--force", brief))
	show()
	follower.Start()
	natstest.Retry(t, "raising", func(ctx context.Context) error {
		cfg := orders()
		cfg.Replicas = 3
		_, err := p.target.JS.UpdateStream(ctx, cfg)
		t.Log(err)
		return err
	})
	for range 4 { show(); time.Sleep(3*time.Second) }
	t.Log(follower.Log())
}
