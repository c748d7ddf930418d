package changes

import "time"

// dialect is what sets one kind of server apart.
type dialect struct {
	name string
	port string
	// couchbase servers have channels, collections and active_only, and a heartbeat of 25 s or more.
	couchbase bool
	// gateway is true for Sync Gateway, hosted or not. It has a websocket feed, revocations, and nodes
	// that each know only their own update_seq.
	gateway bool
	bearer  bool
	// bulkGet is the media type to ask of _bulk_get, or "" if the server has none.
	bulkGet string
	// tlsOnly is true for a service on the internet.
	tlsOnly bool
}

const jsonType = "application/json"

func dialects() map[string]dialect {
	gateway := dialect{name: "Sync Gateway", port: "4984", couchbase: true, gateway: true, bearer: true, bulkGet: "multipart/mixed, " + jsonType}
	hosted := gateway
	hosted.name, hosted.tlsOnly = "App Services", true
	return map[string]dialect{
		"couchdb":     {name: "CouchDB", port: "5984", bearer: true, bulkGet: jsonType},
		"syncgateway": gateway,
		"appservices": hosted,
		"edgeserver":  {name: "Edge Server", port: "59840", couchbase: true},
	}
}

// heartbeats returns the shortest heartbeat that the server keeps to, and the default.
func (d dialect) heartbeats() (shortest, usual time.Duration) {
	if d.couchbase {
		return 25 * time.Second, 25 * time.Second
	}
	return 100 * time.Millisecond, 5 * time.Second
}
