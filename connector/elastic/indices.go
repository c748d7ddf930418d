package elastic

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
)

// index is what a name in the settings stands for.
type index struct {
	// known is false if the cluster would not say.
	known bool
	// name is that of the index itself, where the settings have an alias. It and uuid are "" if there is none.
	name, uuid string
	shards     int
	// spread says why a document's id may be in another index than the one that is written to, or is "".
	spread string
	// isDataStream says that it takes none of the flow's writes.
	isDataStream bool
}

const indexFilter = "filter_path=*.aliases,*.settings.index.uuid,*.settings.index.number_of_shards," +
	"*.settings.index.lifecycle.rollover_alias,*.settings.index.*.index_state_management.rollover_alias"

func (c *cluster) inspect(ctx context.Context, name string) (index, error) {
	reply, err := c.do(ctx, request{method: http.MethodGet, path: name, query: indexFilter, limit: askLimit})
	if status(err) == http.StatusNotFound {
		return index{known: true}, nil
	} else if err != nil {
		return index{}, err
	}
	var found index
	for concrete, about := range gjson.ParseBytes(reply).Map() {
		settings := about.Get("settings.index")
		alias, isAlias := about.Get("aliases").Map()[name]
		if concrete != name && !isAlias { // as of a data stream
			found.isDataStream = found.isDataStream || strings.HasPrefix(concrete, ".ds-")
			continue
		}
		managed := settings.Get("lifecycle.rollover_alias").Str == name || settings.Get("*.index_state_management.rollover_alias").Str == name
		spread := ""
		switch {
		case found.known:
			spread = "has several indices"
		case isAlias && (managed || alias.Get("is_write_index").Bool()):
			spread = "is set up to roll over"
		}
		found = index{known: true, name: concrete, uuid: settings.Get("uuid").Str, shards: int(settings.Get("number_of_shards").Int()), spread: spread}
	}
	return found, nil
}

// refusal is why documents that are updated or deleted cannot go to this index, or nil.
func (i index) refusal(destination string) error {
	if i.spread == "" {
		return nil
	}
	return fmt.Errorf("%w: the alias %s %s. Writes reach only its newest index, so an update would leave two documents, and a deletion would miss. "+
		"Name an index, or an alias of one index that has no is_write_index and no rollover policy", connector.ErrFatal, destination, i.spread)
}
