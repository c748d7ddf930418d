package config

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// This file turns the entries under streams into flows, of which no two share a name or a position.

const (
	partitionMark = "{partition}"
	maxPartitions = 10_000
	maxFlows      = 100_000
)

func (c *Config) validateFlows(found *ledger) {
	before := len(found.mistakes)
	total := 0
	for i := range c.Streams {
		total += min(max(c.Streams[i].Partitions, 1), maxPartitions)
	}
	if total > maxFlows {
		found.under("")("streams", "amounts to more than %d flows", maxFlows)
		return
	}
	var flows []Flow
	keys := keysOf(reflect.TypeFor[Flow]())
	claimed := map[string]string{}
	for i := range c.Streams {
		path := item("streams", i)
		check := flowCheck{
			Flow: &c.Streams[i], site: c, keys: keys, mistake: found.under(path),
			unread: func(keys ...string) bool { return found.anyUnread(path, keys...) },
		}
		parts := check.partition()
		for j := range parts {
			known := len(found.mistakes)
			check.Flow = &parts[j]
			check.all()
			check.claimNames(claimed, path)
			check.claimPosition(claimed, path)
			check.claimReplica(claimed, path)
			if len(found.mistakes) > known {
				break // the other partitions have the same mistakes
			}
		}
		switch {
		case found.isFull():
			return
		case len(found.mistakes) == before: // otherwise the flows will not be used
			flows = append(slices.Grow(flows, total-len(flows)), parts...)
		}
	}
	if len(found.mistakes) > before {
		return
	}
	if len(flows) == len(c.Streams) {
		copy(c.Streams, flows) // a caller's pointers to its flows stay good
	} else {
		c.Streams = flows
	}
}

// partition returns the flows that this one stands for.
func (f flowCheck) partition() []Flow {
	whole := *f.Flow
	whole.Name = cmp.Or(f.Name, f.site.Name)
	marked := strings.Contains(f.FilterSubject, partitionMark)
	source, splits := f.SourceSettings.(Partitioner)
	switch {
	case f.Partitions == 0:
		if marked {
			f.mistake("partitions", "is required, since filter_subject holds %s", partitionMark)
		}
	case f.Partitions < 0 || f.Partitions > maxPartitions:
		f.mistake("partitions", "must be from 1 to %d", maxPartitions)
	case f.SourceSettings != nil && !splits: // reported with the other keys of JetStream
	case len(whole.Name) > maxName: // reported with the names
	case !marked && !splits:
		f.mistake("filter_subject", "must hold %s, where each of the partitions has its number", partitionMark)
	default:
		parts := make([]Flow, f.Partitions)
		for i := range parts {
			part, number := whole, strconv.Itoa(i)
			part.Name += "_" + number
			part.Partitions = 0
			for _, text := range []*string{&part.FilterSubject, &part.TargetStream, &part.TargetSubjectPrefix, &part.TargetSubjectRemove} {
				*text = strings.ReplaceAll(*text, partitionMark, number)
			}
			part.TargetSettings = cloneSettings(whole.TargetSettings)
			if splits {
				part.SourceSettings = source.Partition(whole.Name, i, f.Partitions)
			}
			parts[i] = part
		}
		return parts
	}
	return []Flow{whole}
}

// cloneSettings lets each partition's settings take defaults of their own.
func cloneSettings(settings Settings) Settings {
	v := reflect.ValueOf(settings)
	if v.Kind() != reflect.Pointer {
		return settings
	}
	clone := reflect.New(v.Type().Elem())
	clone.Elem().Set(v.Elem())
	return clone.Interface().(Settings)
}

// claimNames makes sure that nothing else has this flow's consumer, election key or state file.
func (f flowCheck) claimNames(claimed map[string]string, path string) {
	if f.Stream == "" || f.unread("name") || f.Name == "" || len(f.Name) > maxName {
		return
	}
	names := []string{"name " + f.Name + " on stream " + f.Stream}
	if f.LeaderElectionName != "" {
		key := "SR_" + f.Name + "_" + f.Stream
		names = append(names, "election key "+key)
		if f.site.electsHeartbeatsAt(f.site.ElectionEndpoint(f.Flow)) && key == "SR_"+f.site.Name+"_HB" {
			claimed["election key "+key] = "heartbeats"
		}
	}
	if f.Samples() && f.site.StateStore != "" {
		names = append(names, "state file "+f.Stream+"_"+f.Name+".json")
	}
	for _, name := range names {
		if other, taken := claimed[name]; taken {
			f.mistake("name", "duplicate: %s has the same %s; give this flow a name of its own", other, name)
			return
		}
		claimed[name] = path
	}
}

func (f flowCheck) claimPosition(claimed map[string]string, path string) {
	source, claims := f.SourceSettings.(Claimant)
	if !claims {
		return
	}
	key, position := source.Claim(f.Flow)
	if other, taken := claimed[position]; taken {
		f.mistake(key, "%s has the same %s, and each flow would skip what the other has copied", other, position)
	} else if position != "" {
		claimed[position] = path
	}
}
