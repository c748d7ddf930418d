package elastic

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
)

// answer gives each entry its result, or none and an error if reply is not the reply to them.
func (b *bulk) answer(ctx context.Context, entries []entry, reply []byte) error {
	results, err := readResults(reply, len(entries))
	if err != nil {
		return err
	}
	if err := b.noteIndices(ctx, entries, results); err != nil {
		return err
	}
	for i, result := range results {
		b.cluster.judge(&entries[i], result)
	}
	return nil
}

func readResults(reply []byte, actions int) (results []gjson.Result, err error) {
	if validJSON(reply) {
		results = gjson.GetBytes(reply, "items").Array()
	}
	if len(results) != actions {
		return nil, fmt.Errorf("the reply has %d results for %d actions: is this Elasticsearch or OpenSearch?", len(results), actions)
	}
	for i, result := range results {
		// Its one member is named after the action.
		result.ForEach(func(_, outcome gjson.Result) bool {
			result = outcome
			return false
		})
		results[i] = result
	}
	return results, nil
}

// noteIndices tells the watch where the documents went.
func (b *bulk) noteIndices(ctx context.Context, entries []entry, results []gjson.Result) error {
	noted := map[string]bool{}
	for i, result := range results {
		concrete := result.Get("_index").Str
		if concrete == "" || noted[concrete] || result.Get("error").Exists() {
			continue
		}
		noted[concrete] = true
		destination, _ := b.actions.target.indices.Choose(entries[i].Message) // it has been sent, so it has one
		if err := b.actions.watch.wrote(ctx, destination, concrete); err != nil {
			return err
		}
	}
	return nil
}

// judge answers the item, unless its document has a higher version: that is for the [arbiter].
func (c *cluster) judge(item *entry, outcome gjson.Result) {
	code := int(outcome.Get("status").Int())
	if code/100 == 2 || code == http.StatusNotFound && item.Op == connector.Delete {
		item.Store()
		return
	}
	kind, reason := outcome.Get("error.type").Str, outcome.Get("error.reason").Str
	if code == http.StatusConflict && item.Stamp > 0 {
		item.held = heldVersion(reason)
		if !item.outranked() {
			item.Store()
		}
		return
	}

	err := fmt.Errorf("status %d: %.100s: %.400s", code, kind, reason)
	if cause := outcome.Get("error.caused_by.reason").Str; cause != "" {
		err = fmt.Errorf("%w: %.200s", err, cause)
	}
	if c.name != "" {
		err = fmt.Errorf("cluster %s: %w", c.name, err)
	}
	switch {
	case code == http.StatusUnauthorized, kind == "security_exception":
		item.Retry(fmt.Errorf("%w: %w", connector.ErrLogin, err), 0)
	case code == http.StatusInternalServerError && c.retry.Covers(code): // the others tell of a busy or missing shard
		item.Fail(err, 0)
	case c.retry.Covers(code), aboutTheIndex(code, kind, reason):
		item.Retry(err, 0)
	default:
		item.Refuse(err)
	}
}

// aboutTheIndex reports whether a failure is no fault of the document, and
// passes when an operator acts or another writer has finished.
func aboutTheIndex(code int, kind, reason string) bool {
	switch kind {
	case "cluster_block_exception", "index_closed_exception", "index_not_found_exception", "validation_exception":
		return true
	case "illegal_argument_exception":
		return faultOfTheIndex.MatchString(reason)
	}
	return code == http.StatusForbidden || code == http.StatusConflict || code < http.StatusBadRequest
}

// faultOfTheIndex matches the reasons that the server gives under a type which it also uses for bad documents.
var faultOfTheIndex = regexp.MustCompile(`^(no write index is defined for alias|pipeline with id \[.*\] does not exist|only write ops with an op_type of create)`)

var currentVersion = regexp.MustCompile(`current version \[(\d+)\] is higher`)

// heldVersion returns the version that a conflict names, or 0.
func heldVersion(reason string) uint64 {
	// The reason begins with the document's id, which may read like anything.
	matches := currentVersion.FindAllStringSubmatch(reason, -1)
	if len(matches) == 0 {
		return 0
	}
	version, _ := strconv.ParseUint(matches[len(matches)-1][1], 10, 64)
	return version
}
