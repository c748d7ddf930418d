package replicator

import (
	"reflect"

	"github.com/streamreplicator/sr/config"
)

// same compares settings in depth, but embedded servers by identity:
// [reflect.DeepEqual] alone would read the insides of two running servers.
func same[T any](a, b T) bool {
	return sameServers(reflect.ValueOf(a), reflect.ValueOf(b)) && reflect.DeepEqual(a, b)
}

func sameServers(a, b reflect.Value) bool {
	if a.Type() == reflect.TypeFor[config.Server]() {
		return a.Equal(b)
	}
	for i := 0; a.Kind() == reflect.Struct && i < a.NumField(); i++ {
		if !sameServers(a.Field(i), b.Field(i)) {
			return false
		}
	}
	return true
}
