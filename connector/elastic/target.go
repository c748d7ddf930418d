// Package elastic writes a flow to Elasticsearch or OpenSearch, in bulk requests.
//
// A message is confirmed by its own item of the reply, and only failed items
// are sent again. From a source that has ordered versions, documents carry
// external versions, so that neither a replay nor a stale node overwrites newer
// data, and a conflict is put to the source before it counts as a replay.
// From any other they are written unversioned, in key order.
//
// A mapping function chooses the action with [connector.Message.Op], and the
// id, index, routing and cluster with [connector.Route].
package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

type target struct {
	settings *Settings
	indices  *lanes.Chooser
	// clusters has that of target_url under "".
	clusters map[string]*cluster
	// watches has the destinations that the settings name.
	watches map[string]bool
	// replaces says that a message can replace or delete another's document.
	replaces bool
	// unstableKey is why the flow must not start, or nil.
	unstableKey error
}

var (
	_ connector.TargetSettings = (*Settings)(nil)
	_ connector.Namer          = (*Settings)(nil)
	_ connector.Target         = (*target)(nil)
	_ connector.Checker        = (*target)(nil)
	_ connector.Writer         = (*writer)(nil)
	_ connector.Sizer          = (*writer)(nil)
)

// NewTarget implements [connector.TargetSettings].
func (s *Settings) NewTarget(env connector.Env) (connector.Target, error) {
	t := &target{settings: s, indices: s.Index.Chooser("index"), clusters: map[string]*cluster{}}
	t.replaces = s.ReplacesDocuments(&env.Flow)
	t.unstableKey = s.RequireStableKey(&env.Flow)
	t.watches = map[string]bool{}
	for _, destination := range s.Index.Distinct() {
		t.watches[destination] = true
	}
	var err error
	t.clusters[""], err = newCluster("", Cluster{URL: env.Flow.TargetURL, Auth: s.Auth, Retry: s.Retry}, s, env)
	if err != nil {
		return nil, err
	}
	for name, named := range s.Clusters {
		t.clusters[name], err = newCluster(name, named, s, env)
		if err != nil {
			return nil, fmt.Errorf("cluster %s: %w", name, err)
		}
	}
	return t, nil
}

// NamesCollection implements [connector.Namer].
func (s *Settings) NamesCollection(from connector.Origin) (names func(*connector.Message) bool, asked bool) {
	return s.Keys(from, s.Index.Chooser("index").Shares).NamesCollection()
}

func (t *target) Open(ctx context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	if t.unstableKey != nil {
		return nil, t.unstableKey
	}
	// Among several clusters, one that is down must not keep the others from starting.
	if only := t.clusters[""]; len(t.clusters) == 1 {
		if _, err := only.greet(ctx); err != nil {
			only.closeIdle()
			return nil, err
		}
	}
	watch := newWatch(t, from, results)
	if err := watch.lookAtAll(ctx); err != nil {
		for _, c := range t.clusters {
			c.closeIdle()
		}
		return nil, err
	}
	w := &writer{target: t, lanes: map[string]*lanes.Writer{}}
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	w.stopWatch = stop
	w.watching.Go(func() { watch.run(watching) })

	keys := t.settings.Keys(from.Origin(), t.indices.Shares)
	arbiter := &arbiter{keys: keys}
	arbiter.source, _ = from.(connector.Recaller)
	for name, c := range t.clusters {
		actions := &actions{target: t, keys: keys, watch: watch, leavesStrays: t.settings.mayLeaveStrays(from.Origin())}
		settings := t.settings.Settings
		settings.Retry = c.retry
		w.lanes[name] = lanes.Start(lanes.Config{
			Settings: settings,
			Keys:     keys,
			Batch:    t.settings.Batch,
			Metrics:  c.metrics,
			Prepare:  actions.admit,
			NewSender: func() lanes.Sender {
				return &bulk{cluster: c, actions: actions, arbiter: arbiter, compress: *t.settings.Gzip}
			},
		}, results)
	}
	return w, nil
}

// destination returns where m goes.
func (t *target) destination(m *connector.Message) (cluster, index string, err error) {
	destination, err := t.indices.Choose(m)
	if err != nil {
		return "", "", err
	}
	cluster, index = splitDestination(destination)
	if m.Route == nil {
		return cluster, index, nil
	}
	cluster = cmp.Or(m.Route.Cluster, cluster)
	if t.clusters[cluster] == nil {
		return "", "", fmt.Errorf("the cluster %q is not under clusters", cluster)
	}
	return cluster, index, legalIndex(index)
}

// writer gives each cluster lanes of its own, so that one waits without the others.
type writer struct {
	target *target
	lanes  map[string]*lanes.Writer

	stopWatch context.CancelFunc
	watching  sync.WaitGroup
}

// Costs implements [connector.Sizer].
func (w *writer) Costs() connector.Costs { return w.lanes[""].Costs() }

func (w *writer) Write(msgs []*connector.Message) {
	if len(w.lanes) == 1 {
		w.lanes[""].Write(msgs)
		return
	}
	shares := map[string][]*connector.Message{}
	for _, m := range msgs {
		cluster, _, _ := w.target.destination(m) // the lanes refuse one that has none
		shares[cluster] = append(shares[cluster], m)
	}
	for cluster, share := range shares {
		w.lanes[cluster].Write(share)
	}
}

func (w *writer) Close(ctx context.Context) error {
	w.stopWatch()
	w.watching.Wait()
	var (
		closing sync.WaitGroup
		mu      sync.Mutex
		errs    []error
	)
	for name, writer := range w.lanes {
		closing.Go(func() {
			err := writer.Close(ctx)
			w.target.clusters[name].closeIdle()
			mu.Lock()
			defer mu.Unlock()
			errs = append(errs, err)
		})
	}
	closing.Wait()
	return errors.Join(errs...)
}
