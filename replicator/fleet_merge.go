package replicator

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// This file makes one view of what several nodes have said. It does no I/O,
// and compares no two clocks: each time in it is a duration.

// bulletin is what a node tells the others. A later release may add fields, and changes none.
type bulletin struct {
	Host    string        `json:"host"`
	Uptime  time.Duration `json:"uptime"`
	Flows   []sharedFlow  `json:"flows"`
	Notices []string      `json:"notices,omitempty"`
}

type sharedFlow struct {
	FlowStatus
	Elected bool `json:"elected,omitempty"`
	// Term is how long the node has run the flow. It is zero if it does not run it.
	Term time.Duration `json:"term,omitempty"`
	// Unfit says why a standby cannot connect to one of the flow's ends.
	Unfit string `json:"unfit,omitempty"`
}

// runs reports whether the node is the one to ask about the flow.
func (f *sharedFlow) runs() bool {
	return f.Term > 0 || !f.Elected && (f.State == Starting || f.State == Copying || f.State == Retrying)
}

// sighting is a node's bulletin, and how long ago it came. A node that elects in several places has one from each.
type sighting struct {
	bulletin
	id   string
	self bool
	age  time.Duration
}

func (s *sighting) fresh() bool { return s.age < staleAfter }

// account is one node's word on one flow.
type account struct {
	*sharedFlow
	from *sighting
}

// merger holds a fleet while it is being put together.
type merger struct {
	Fleet
	nodes map[string]*Node // by id
	// hidden holds, by node, the trouble of flows that are shown as another node sees them.
	hidden map[*Node][]*sharedFlow
}

// merge makes a fleet of the sightings. A flow in expected that no node speaks of is shown as it is there.
func merge(sightings []sighting, expected []FleetFlow, notices ...Notice) Fleet {
	sightings = withoutRestarted(sightings)
	slices.SortStableFunc(sightings, func(a, b sighting) int { return cmp.Compare(a.age, b.age) })
	m := merger{
		Fleet: Fleet{Nodes: []Node{}, Flows: []FleetFlow{}, Notices: append([]Notice{}, notices...)},
		nodes: nameNodes(sightings), hidden: map[*Node][]*sharedFlow{},
	}
	accounts := map[flowKey][]account{}
	for i := range sightings {
		s := &sightings[i]
		for j := range s.Flows {
			key := flowKey{s.Flows[j].Stream, s.Flows[j].Name}
			if !slices.ContainsFunc(accounts[key], func(a account) bool { return a.from.id == s.id }) {
				accounts[key] = append(accounts[key], account{&s.Flows[j], s})
			}
		}
		for _, text := range s.Notices {
			if s.fresh() {
				m.notice(m.nodes[s.id], text)
			}
		}
	}
	for _, all := range accounts {
		m.addFlow(all)
	}
	for _, f := range expected {
		if accounts[flowKey{f.Stream, f.Name}] == nil {
			m.Flows = append(m.Flows, f)
		}
	}
	for _, node := range m.nodes {
		m.addNode(node)
	}

	slices.SortFunc(m.Nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	m.Notices = gathered(m.Notices)
	m.judge()
	return m.Fleet
}

// gathered sorts notices by their text, and gives each text once, with all its nodes.
func gathered(notices []Notice) []Notice {
	slices.SortFunc(notices, func(a, b Notice) int { return cmp.Or(cmp.Compare(a.Text, b.Text), cmp.Compare(a.Node, b.Node)) })
	all := []Notice{}
	for _, notice := range slices.Compact(notices) {
		if last := len(all) - 1; last >= 0 && all[last].Text == notice.Text && all[last].Node != "" {
			all[last].Node += ", " + notice.Node
		} else {
			all = append(all, notice)
		}
	}
	return all
}

// withoutRestarted leaves out each silent node on whose host another has started since.
func withoutRestarted(sightings []sighting) []sighting {
	latestStart := map[string]time.Duration{}
	for _, s := range sightings {
		ago := s.age + s.Uptime
		if known, ok := latestStart[s.Host]; !ok || ago < known {
			latestStart[s.Host] = ago
		}
	}
	return slices.DeleteFunc(slices.Clone(sightings), func(s sighting) bool { return !s.fresh() && latestStart[s.Host] < s.age })
}

// nameNodes takes the sightings newest first.
func nameNodes(sightings []sighting) map[string]*Node {
	nodes, onHost := map[string]*Node{}, map[string]int{}
	for _, s := range sightings {
		if nodes[s.id] == nil {
			nodes[s.id] = &Node{Name: s.Host, Self: s.self, Live: s.fresh(), AgeSeconds: s.age.Seconds()}
			onHost[s.Host]++
		}
	}
	for id, node := range nodes {
		if onHost[node.Name] > 1 {
			node.Name += "/" + id[max(0, len(id)-4):]
		}
	}
	return nodes
}

func (m *merger) notice(node *Node, text string) {
	m.Notices = append(m.Notices, Notice{Node: node.Name, Text: text})
}

func (m *merger) addNode(node *Node) {
	m.Nodes = append(m.Nodes, *node)
	if !node.Live {
		m.notice(node, fmt.Sprintf("not heard for %.0f s", node.AgeSeconds))
	}
	hidden := m.hidden[node]
	if len(hidden) == 0 {
		return
	}
	first := slices.MinFunc(hidden, func(a, b *sharedFlow) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Name, b.Name))
	})
	text := fmt.Sprintf("cannot take over flow %s of %s", first.Name, first.Stream)
	if len(hidden) > 1 {
		text += fmt.Sprintf(", and %d more", len(hidden)-1)
	}
	m.notice(node, text+": "+cmp.Or(first.Unready, first.Unfit))
}

// addFlow shows a flow as each node that runs it sees it, or else says what is known. It takes the accounts newest first.
func (m *merger) addFlow(all []account) {
	var shown []account
	for _, a := range all {
		if a.from.fresh() && a.runs() && !slices.ContainsFunc(all, a.succeededBy) {
			shown = append(shown, a)
			m.nodes[a.from.id].Flows++
		}
	}
	if len(shown) == 0 {
		shown = []account{slices.MaxFunc(all, func(a, b account) int { return a.weight() - b.weight() })}
	}
	for _, a := range shown {
		m.Flows = append(m.Flows, a.row(m.nodes[a.from.id].Name))
	}

	row := &m.Flows[len(m.Flows)-1]
	for _, a := range all {
		if slices.Contains(shown, a) {
			continue
		}
		if a.Elected && row.Unseen == "" { // a loss must not vanish when its flow moves
			row.Missed += a.Missed
			row.DeadLetters += a.DeadLetters
		}
		// An end that the leader cannot reach either is the flow's trouble, and not the standby's.
		unfit := a.Unfit != "" && row.Unready == ""
		troubled := unfit || a.Unready != "" && a.Unready != row.Unready
		if troubled && a.from.fresh() && !a.runs() {
			node := m.nodes[a.from.id]
			m.hidden[node] = append(m.hidden[node], a.sharedFlow)
		}
	}
}

// succeededBy reports whether the other node took the flow after a was given.
func (a account) succeededBy(other account) bool {
	return a.Elected && other.Term > 0 && other.from.age+other.Term < a.from.age
}

// weight ranks the accounts of a flow that no live node runs, by how much they tell.
func (a account) weight() int {
	switch fresh := a.from.fresh(); {
	case fresh && a.State == Failed:
		return 4
	case fresh && a.Unready != "":
		return 3
	case a.runs():
		return 2
	case fresh:
		return 1
	}
	return 0
}

// row is the account as the fleet shows it.
func (a account) row(node string) FleetFlow {
	f := FleetFlow{FlowStatus: a.FlowStatus, Node: node, AgeSeconds: a.from.age.Seconds()}
	switch {
	case !a.from.fresh():
		why := fmt.Sprintf("%s has not been heard for %.0f s", node, f.AgeSeconds)
		if a.runs() && !a.LagUnknown {
			why += fmt.Sprintf("; the lag was then %d", a.LagMessages)
		}
		f.Unready, f.Leader = "", ""
		f.loseSight(Unknown, why)
	case a.State == Standby && a.Leader != "":
		f.loseSight(Standby, a.Leader+" leads it, and no status has come from there")
	case a.State == Standby:
		f.loseSight(Unknown, "no node is known to lead it")
	case !a.runs() && a.Unready == "": // it has stopped, or has yet to join its election
		f.loseSight(a.State, "no node is known to run it")
	case a.State == Copying && a.Unready != "":
		f.State = Stalled
	case a.State == Copying && a.HeldUp():
		f.State = Retrying
	}
	if f.RetryInSeconds > 0 {
		f.RetryInSeconds = max(f.RetryInSeconds-f.AgeSeconds, 0)
	}
	return f
}

// loseSight drops all that only the flow's leader could tell.
func (f *FleetFlow) loseSight(state State, why string) {
	f.Unseen = why
	f.FlowStatus = FlowStatus{
		Name: f.Name, Stream: f.Stream, Source: f.Source, Target: f.Target, Replica: f.Replica,
		State: state, Leader: f.Leader, Unready: f.Unready, LagUnknown: true,
	}
}
