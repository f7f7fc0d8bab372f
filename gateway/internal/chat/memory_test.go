package chat

import (
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/proto"
)

func TestMemoryIsBoundedAndCountsASharedConversationOnce(t *testing.T) {
	kept := NewMemory()
	message := func() *proto.Message { return &proto.Message{Content: strings.Repeat("a", maxStoredBytes/5)} }
	shared := []*proto.Message{message()}
	for _, id := range []string{"a", "b", "c", "d", "e", "f"} {
		kept.Put(id, shared, nil)
	}
	if _, ok := kept.Get("a"); !ok {
		t.Error("the turns of one conversation pushed each other out")
	}
	for _, id := range []string{"g", "h", "i", "j"} {
		kept.Put(id, []*proto.Message{message()}, nil)
	}
	if _, ok := kept.Get("a"); ok || kept.size > maxStoredBytes || len(kept.holders) != 4 {
		t.Errorf("it holds %d bytes in %d messages", kept.size, len(kept.holders))
	}
}
