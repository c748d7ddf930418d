package couchbase

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"
)

// jsonFlags tells Couchbase's SDKs that a document is JSON.
const jsonFlags = 2 << 24

// keyspace reads and writes the documents of one collection.
type keyspace struct {
	agent *gocbcore.Agent
	id    uint32
	name  string
}

// collectionIDs looks names up in the manifest of the agent's bucket.
func collectionIDs(ctx context.Context, agent *gocbcore.Agent, scope string, names ...string) (ids []uint32, err error) {
	if !agent.HasCollectionsSupport() {
		return nil, errors.New("the server does not support collections; Couchbase Server 7.0 or later is required")
	}
	reply, err := call(ctx, func(answer func(*gocbcore.GetCollectionManifestResult, error)) (gocbcore.PendingOp, error) {
		return agent.GetCollectionManifest(gocbcore.GetCollectionManifestOptions{}, answer)
	})
	var manifest gocbcore.Manifest
	if err == nil {
		err = json.Unmarshal(reply.Manifest, &manifest)
	}
	if err != nil {
		return nil, fmt.Errorf("list the collections of bucket %s: %w", agent.BucketName(), err)
	}
	found := slices.IndexFunc(manifest.Scopes, func(s gocbcore.ManifestScope) bool { return s.Name == scope })
	if found < 0 {
		return nil, fmt.Errorf("bucket %s has no scope %s, or the user has no role on it", agent.BucketName(), scope)
	}
	collections := manifest.Scopes[found].Collections
	for _, name := range names {
		i := slices.IndexFunc(collections, func(c gocbcore.ManifestCollection) bool { return c.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("scope %s of bucket %s has no collection %s, or the user has no role on it", scope, agent.BucketName(), name)
		}
		ids = append(ids, collections[i].UID)
	}
	return ids, nil
}

// get returns nil if there is no such document.
func (k keyspace) get(ctx context.Context, key string) (*gocbcore.GetResult, error) {
	document, err := call(ctx, func(answer func(*gocbcore.GetResult, error)) (gocbcore.PendingOp, error) {
		return k.agent.Get(gocbcore.GetOptions{Key: []byte(key), CollectionID: k.id, RetryStrategy: patiently()}, answer)
	})
	if errors.Is(err, gocbcore.ErrDocumentNotFound) {
		return nil, nil //nolint:nilnil // see above
	}
	return document, err
}

// attribute returns an extended attribute, or nil if it or its document is missing.
func (k keyspace) attribute(ctx context.Context, key, name string) ([]byte, error) {
	lookups := []gocbcore.SubDocOp{{Op: memd.SubDocOpGet, Flags: memd.SubdocFlagXattrPath, Path: name}}
	reply, err := call(ctx, func(answer func(*gocbcore.LookupInResult, error)) (gocbcore.PendingOp, error) {
		return k.agent.LookupIn(gocbcore.LookupInOptions{Key: []byte(key), CollectionID: k.id, Ops: lookups, RetryStrategy: patiently()}, answer)
	})
	if err == nil {
		err = reply.Ops[0].Err
	}
	switch {
	case errors.Is(err, gocbcore.ErrDocumentNotFound), errors.Is(err, gocbcore.ErrPathNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return reply.Ops[0].Value, nil
}

func (k keyspace) set(ctx context.Context, key string, body []byte) error {
	_, err := call(ctx, func(answer func(*gocbcore.StoreResult, error)) (gocbcore.PendingOp, error) {
		return k.agent.Set(gocbcore.SetOptions{Key: []byte(key), CollectionID: k.id, Value: body, Flags: jsonFlags, RetryStrategy: patiently()}, answer)
	})
	return err
}

// remove succeeds if there is no such document.
func (k keyspace) remove(ctx context.Context, key string) error {
	_, err := call(ctx, func(answer func(*gocbcore.DeleteResult, error)) (gocbcore.PendingOp, error) {
		return k.agent.Delete(gocbcore.DeleteOptions{Key: []byte(key), CollectionID: k.id, RetryStrategy: patiently()}, answer)
	})
	if errors.Is(err, gocbcore.ErrDocumentNotFound) {
		return nil
	}
	return err
}

// patiently has the client repeat a request after a temporary failure.
func patiently() gocbcore.RetryStrategy { return gocbcore.NewBestEffortRetryStrategy(nil) }
