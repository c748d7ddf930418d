package replicator

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// said is a node that has been up for an hour, and spoke of ORDERS so many seconds ago.
func said(host string, seconds int, f sharedFlow) sighting {
	f.Stream, f.Name = "ORDERS", "EAST"
	return sighting{id: host, age: time.Duration(seconds) * time.Second, bulletin: bulletin{Host: host, Uptime: time.Hour, Flows: []sharedFlow{f}}}
}

func leading(term time.Duration, unready string) sharedFlow {
	return sharedFlow{Elected: true, Term: term, FlowStatus: FlowStatus{State: Copying, LagMessages: 556, Unready: unready}}
}

func following(state State, leader, unready string) sharedFlow {
	return sharedFlow{Elected: true, FlowStatus: FlowStatus{State: state, Leader: leader, Unready: unready, LagUnknown: true}}
}

func changed(f sharedFlow, change func(*sharedFlow)) sharedFlow {
	change(&f)
	return f
}

func TestMerge(t *testing.T) {
	well, standby := leading(time.Minute, ""), following(Standby, "a", "")
	unfit := changed(standby, func(f *sharedFlow) { f.Unfit = "target: unreachable" })
	unelected := sharedFlow{Term: time.Second, FlowStatus: FlowStatus{State: Copying}}
	restarted := said("a", 0, leading(time.Second, ""))
	restarted.id, restarted.Uptime = "again", 5*time.Second
	for name, c := range map[string]struct {
		sightings []sighting
		want      string
	}{
		"the leader's word counts": {
			[]sighting{said("a", 0, following(Standby, "b", "")), said("b", 1, leading(time.Minute, "no progress"))},
			"1 not ready; b stalled 556",
		},
		"the leader shares nothing": {
			[]sighting{said("a", 0, following(Standby, "b", ""))},
			"1 out of sight; a standby null",
		},
		"nobody leads": {
			[]sighting{said("a", 0, following(Standby, "", ""))},
			"1 out of sight; a unknown null",
		},
		"the leader is silent": {
			[]sighting{said("a", 0, following(Standby, "b", "")), said("b", 7, leading(time.Minute, ""))},
			"1 out of sight, 1 notice; b unknown null; b: not heard for 7 s",
		},
		"a successor replaces it at once": {
			[]sighting{said("a", 0, leading(time.Second, "")), said("b", 3, leading(time.Minute, "no progress"))},
			"ready; a copying 556",
		},
		"two that lead at once hide nothing": {
			[]sighting{said("a", 0, leading(time.Minute, "")), said("b", 1, leading(time.Hour, "no progress"))},
			"1 not ready; b stalled 556; a copying 556",
		},
		"a flow with no election runs on each": {
			[]sighting{said("a", 0, unelected), said("b", 2, unelected)},
			"ready; a copying 0; b copying 0",
		},
		"it has failed, and nobody runs it": {
			[]sighting{said("a", 0, following(Standby, "", "")), said("b", 1, following(Failed, "", "fatal"))},
			"1 not ready; b failed null",
		},
		"it has failed on a standby": {
			[]sighting{said("a", 0, leading(time.Minute, "")), said("b", 1, following(Failed, "", "fatal"))},
			"1 notice; a copying 556; b: cannot take over flow EAST of ORDERS: fatal",
		},
		"a standby cannot reach an end": {
			[]sighting{said("a", 0, well), said("b", 1, unfit)},
			"1 notice; a copying 556; b: cannot take over flow EAST of ORDERS: target: unreachable",
		},
		"nor can another": {
			[]sighting{said("a", 0, well), said("b", 1, unfit), said("c", 1, unfit)},
			"1 notice; a copying 556; b, c: cannot take over flow EAST of ORDERS: target: unreachable",
		},
		"nor can the leader": {
			[]sighting{said("a", 0, leading(time.Minute, "target: unreachable")), said("b", 1, unfit)},
			"1 not ready; a stalled 556",
		},
		"an earlier leader missed messages": {
			[]sighting{said("a", 0, well), said("b", 1, changed(standby, func(f *sharedFlow) { f.Missed = 90 }))},
			"1 with missed messages; a copying 556",
		},
		"the lag is unknown": {
			[]sighting{said("a", 0, changed(well, func(f *sharedFlow) { f.State, f.LagUnknown = Starting, true }))},
			"1 with unknown lag; a starting null",
		},
		"the writer tries again by itself": {
			[]sighting{said("a", 0, changed(well, func(f *sharedFlow) { f.LastError = "503" }))},
			"1 held up; a retrying 556",
		},
		"a replica's consumers are old": {
			[]sighting{said("a", 0, changed(well, func(f *sharedFlow) { f.ConsumersAgeSeconds = 31 }))},
			"1 with stale consumers; a copying 556",
		},
		"a restart leaves no silent node": {
			[]sighting{restarted, said("a", 7, leading(time.Minute, ""))},
			"ready; a copying 556",
		},
	} {
		fleet := merge(c.sightings, nil)
		got := []string{fleet.Verdict}
		for _, f := range fleet.Flows {
			got = append(got, fmt.Sprint(f.Node, " ", f.State, " ", string(fields(t, f)["lag_messages"])))
		}
		for _, notice := range fleet.Notices {
			got = append(got, notice.Node+": "+notice.Text)
		}
		if got := strings.Join(got, "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func fields(t rapid.TB, f FleetFlow) (all map[string]json.RawMessage) {
	text, err := json.Marshal(f)
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestAFleetIsReadyOnlyIfALiveNodeRunsEachFlow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sightings []sighting
		runsWell := false
		for i := range rapid.IntRange(1, 4).Draw(t, "nodes") {
			f := rapid.SampledFrom([]sharedFlow{
				leading(time.Second, ""), leading(time.Hour, ""), leading(time.Hour, "no progress"), following(Standby, "x", ""),
				following(Standby, "", ""), following(Standby, "", "no bucket"), following(Failed, "", "fatal"),
				following(Starting, "", ""), following(Stopped, "", ""),
			}).Draw(t, "flow")
			s := said(fmt.Sprint("n", i), rapid.IntRange(0, 8).Draw(t, "age"), f)
			sightings = append(sightings, s)
			runsWell = runsWell || s.fresh() && f.Term > 0 && f.Unready == ""
		}
		fleet := merge(sightings, nil)
		if len(fleet.Flows) == 0 || len(fleet.Nodes) != len(sightings) || fleet.Verdict == AllReady && !runsWell {
			t.Fatalf("%+v", fleet)
		}
		for _, f := range fleet.Flows {
			stale := f.AgeSeconds >= staleAfter.Seconds()
			hasFigure := slices.ContainsFunc([]string{"rate", "copied", "lag_messages"}, func(name string) bool { return string(fields(t, f)[name]) != "null" })
			if stale && (f.State != Unknown || hasFigure) {
				t.Fatalf("a stale flow is %+v", f)
			}
		}
	})
}

func TestAnySiteNameIsOneTokenOfTheSubject(t *testing.T) {
	if got := StatusSubject("B", "eu.west*>%"); got != "$SR.STATUS.B.eu%2Ewest%2A%3E%25" {
		t.Error(got)
	}
}
