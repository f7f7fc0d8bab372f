package responses

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	maxStored      = 4096
	maxStoredBytes = 64 << 20
	// A response is forgotten once no request has named it for this long.
	storedLifetime = 24 * time.Hour
)

// stored is what a later request can refer to, by previous_response_id or by an item's id.
type stored struct {
	id      string
	history []*proto.Message
	output  []*chat.Part
	size    int
	expiry  *time.Timer
}

// memory holds the latest responses. It never writes to disk, and only whoever got an id can ask for it.
type memory struct {
	mu        sync.Mutex
	responses *simplelru.LRU[string, *stored]
	// holders counts the responses that share each message, so that a long conversation is counted once.
	holders map[*proto.Message]int
	size    int
}

func newMemory() *memory {
	m := &memory{holders: map[*proto.Message]int{}}
	m.responses, _ = simplelru.NewLRU(maxStored, func(_ string, evicted *stored) { // It fails only for a size below one.
		evicted.expiry.Stop()
		m.size -= evicted.size
		for _, message := range evicted.history {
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

// keyOf returns the random part of an id, which a response shares with its items.
func keyOf(id string) string {
	_, rest, _ := strings.Cut(id, "_")
	key, _, _ := strings.Cut(rest, "_")
	return key
}

var itemPrefixes = map[chat.PartKind]string{chat.Reasoning: "rs_", chat.Text: "msg_", chat.Call: "fc_"}

func itemID(responseID string, part *chat.Part) string {
	return itemPrefixes[part.Kind] + keyOf(responseID) + "_" + strconv.Itoa(part.Index)
}

func (m *memory) put(id string, history []*proto.Message, output []*chat.Part) {
	const pointerBytes = 8
	entry := &stored{id: id, history: history, output: output, size: pointerBytes * len(history)}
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
		m.responses.Remove(keyOf(id))
	})
	m.responses.Add(keyOf(id), entry)
	for m.size > maxStoredBytes && m.responses.Len() > 0 {
		m.responses.RemoveOldest()
	}
}

func (m *memory) get(id string) (*stored, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, ok := m.responses.Get(keyOf(id))
	if ok {
		entry.expiry.Reset(storedLifetime)
	}
	return entry, ok
}
