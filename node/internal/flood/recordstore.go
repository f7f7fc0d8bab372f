package flood

import (
	"context"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
)

const (
	maxRecords     = 4096
	maxRecordBytes = 8 << 20
)

// recordStore holds others' DHT records in bounded memory, the oldest going first: anyone can make
// a DID and sign a record for it.
type recordStore struct {
	datastore.Batching

	mu    sync.Mutex
	sizes *simplelru.LRU[datastore.Key, int]
	bytes int
}

// NewRecordStore returns the DHT's store.
func NewRecordStore() datastore.Batching {
	s := &recordStore{Batching: dssync.MutexWrap(datastore.NewMapDatastore())}
	s.sizes, _ = simplelru.NewLRU(maxRecords, func(key datastore.Key, size int) { // It fails only for a size below one.
		s.bytes -= size
		_ = s.Delete(context.Background(), key) // A map cannot fail.
	})
	return s
}

func (s *recordStore) Put(ctx context.Context, key datastore.Key, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizes.Remove(key)
	for s.bytes+len(value) > maxRecordBytes && s.sizes.Len() > 0 {
		s.sizes.RemoveOldest()
	}
	s.sizes.Add(key, len(value))
	s.bytes += len(value)
	return s.Batching.Put(ctx, key, value)
}
