package chat

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	maxStored      = 4096
	maxStoredBytes = 64 << 20
	// A conversation is forgotten once no request has named it for this long.
	storedLifetime = 24 * time.Hour
)

// Stored is a conversation and its last answer, which a later request can refer to.
type Stored struct {
	History []*proto.Message
	Output  []*Part
	size    int
	expiry  *time.Timer
}

// Memory holds the latest conversations, for the APIs whose clients send a key in place of the earlier turns.
// It never writes to disk.
type Memory struct {
	mu     sync.Mutex
	stored *simplelru.LRU[string, *Stored]
	// holders counts the turns that share each message, so that a long conversation is counted once.
	holders map[*proto.Message]int
	size    int
}

// NewMemory returns an empty Memory.
func NewMemory() *Memory {
	m := &Memory{holders: map[*proto.Message]int{}}
	m.stored, _ = simplelru.NewLRU(maxStored, func(_ string, evicted *Stored) { // It fails only for a size below one.
		evicted.expiry.Stop()
		m.size -= evicted.size
		for _, message := range evicted.History {
			m.holders[message]--
			if m.holders[message] == 0 {
				delete(m.holders, message)
				m.size -= sizeOf(message)
			}
		}
	})
	return m
}

func sizeOf(message *proto.Message) int {
	// Arguments take many times more memory than they take bytes on the wire.
	const overhead, argumentsFactor = 256, 16
	size := overhead + pb.Size(message)
	for _, call := range message.ToolCalls {
		size += argumentsFactor * pb.Size(call)
	}
	return size
}

// Put keeps a conversation under a random key, and forgets the oldest ones if it must.
func (m *Memory) Put(key string, history []*proto.Message, output []*Part) {
	const pointerBytes = 8
	entry := &Stored{History: history, Output: output, size: pointerBytes * len(history)}
	for _, part := range output {
		entry.size += len(part.Text())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.size += entry.size
	for _, message := range history {
		m.holders[message]++
		if m.holders[message] == 1 {
			m.size += sizeOf(message)
		}
	}
	entry.expiry = time.AfterFunc(storedLifetime, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.stored.Remove(key)
	})
	m.stored.Add(key, entry)
	for m.size > maxStoredBytes && m.stored.Len() > 0 {
		m.stored.RemoveOldest()
	}
}

// Get returns what was put under the key, which must not be changed.
func (m *Memory) Get(key string) (*Stored, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, ok := m.stored.Get(key)
	if ok {
		entry.expiry.Reset(storedLifetime)
	}
	return entry, ok
}
