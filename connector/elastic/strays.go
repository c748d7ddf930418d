package elastic

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// An id is unique only within a shard. So a document whose routing value changes leaves a
// stray behind in its former shard, unless the source tells the former value. Only a search finds it.

// idsPerSearch leaves room for several strays of each among the 10,000 hits that a search may have.
const idsPerSearch = 1000

// mayLeaveStrays reports whether the settings and the source let a document's routing change untold.
func (s *Settings) mayLeaveStrays(from connector.Origin) bool {
	followsKey := s.RoutingSubjectToken != 0 && !s.HasKey()
	return s.routing().IsSet() && !followsKey && !from.Retracts
}

// mayHaveStrays reports whether the item's document has to be looked for.
func (a *actions) mayHaveStrays(item *lanes.Item) bool {
	if !a.leavesStrays || item.Event || item.Route != nil || item.Op != connector.Put && item.Op != connector.Delete {
		return false
	}
	destination, _ := a.target.indices.Choose(item.Message) // one without is refused later
	known, _ := a.watch.index(destination)
	return known.shards != 1
}

// removeStrays returns the items that may now be written. The others have a stray with a higher version, and are for the arbiter.
func (b *bulk) removeStrays(ctx context.Context, items []*lanes.Item) (clean []*lanes.Item, outranked []entry, err error) {
	sought := map[string]map[string]*lanes.Item{}
	for _, item := range items {
		if _, index, err := b.actions.target.destination(item.Message); err == nil && b.actions.mayHaveStrays(item) {
			if sought[index] == nil {
				sought[index] = map[string]*lanes.Item{}
			}
			sought[index][b.actions.keys.DocumentID(item)] = item
		}
	}

	var deletions []byte
	newer := map[*lanes.Item]uint64{}
	for index, byID := range sought {
		copies, err := b.cluster.findCopies(ctx, index, slices.Collect(maps.Keys(byID)))
		if err != nil {
			return nil, nil, fmt.Errorf("search index %s for documents whose routing has changed (the user must be allowed to refresh and read it): %w", index, err)
		}
		for _, found := range copies {
			item := byID[found.ID]
			if item == nil {
				continue
			}
			switch routing, err := b.actions.routing(item); {
			case err != nil || routing == found.Routing:
			case item.Stamp > 0 && messageOf(found.Version) > messageOf(item.Stamp):
				newer[item] = max(newer[item], found.Version)
			default:
				deletions = found.appendDeletion(deletions, index, item.Stamp)
			}
		}
	}
	for _, item := range items {
		if held := newer[item]; held > 0 {
			outranked = append(outranked, entry{Item: item, held: held})
		} else {
			clean = append(clean, item)
		}
	}
	return clean, outranked, b.deleteStrays(ctx, deletions)
}

// storedCopy is a document as a search finds it.
type storedCopy struct {
	ID      string `json:"_id"`
	Routing string `json:"_routing"`
	Version uint64 `json:"_version"`
}

// appendDeletion takes the version just below the new one, since the two may be in one shard.
func (c storedCopy) appendDeletion(out []byte, index string, newVersion uint64) []byte {
	out = appendAddress(append(out, `{"delete":{`...), index, c.ID, c.Routing)
	if newVersion > 0 {
		out = fmt.Appendf(out, `,"version":%d,"version_type":"external_gte"`, newVersion-1)
	}
	return append(out, "}}\n"...)
}

// findCopies refreshes the index first, since a search sees nothing that was written after the last refresh.
func (c *cluster) findCopies(ctx context.Context, index string, ids []string) (copies []storedCopy, err error) {
	reply, err := c.do(ctx, request{method: http.MethodPost, path: index + "/_refresh", query: "ignore_unavailable=true", limit: c.timeout})
	if err != nil {
		return nil, err
	}
	if failed := gjson.GetBytes(reply, "_shards.failed").Int(); failed > 0 {
		return nil, fmt.Errorf("%d shards were not refreshed", failed)
	}
	for some := range slices.Chunk(ids, idsPerSearch) {
		list, _ := json.Marshal(some) // they are strings
		reply, err := c.do(ctx, request{
			method: http.MethodPost, path: index + "/_search", query: "ignore_unavailable=true&allow_partial_search_results=false", limit: c.timeout,
			header: http.Header{"Content-Type": {"application/json"}},
			body:   fmt.Appendf(nil, `{"size":10000,"_source":false,"version":true,"query":{"ids":{"values":%s}}}`, list),
		})
		if err != nil {
			return nil, err
		}
		var result struct{ Hits struct{ Hits []storedCopy } }
		if err := json.Unmarshal(reply, &result); err != nil {
			return nil, err
		}
		copies = append(copies, result.Hits.Hits...)
	}
	return copies, nil
}

func (b *bulk) deleteStrays(ctx context.Context, deletions []byte) error {
	if len(deletions) == 0 {
		return nil
	}
	r, err := b.request(deletions)
	if err != nil {
		return err
	}
	reply, err := b.cluster.do(ctx, r)
	if err != nil {
		return err
	}
	for _, result := range gjson.GetBytes(reply, "items.#.delete").Array() {
		// A conflict means that a later message has taken the stray's place, or that another part of this one has.
		if code := result.Get("status").Int(); code/100 != 2 && code != http.StatusNotFound && code != http.StatusConflict {
			return fmt.Errorf("delete a document under its former routing: status %d: %.400s", code, result.Get("error.reason").Str)
		}
	}
	return nil
}
