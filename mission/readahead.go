package mission

import (
	"cmp"
	"strings"
	"sync"

	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/proto"
)

// readAhead hands consume what produce adds, without ever making produce wait: a provider resets its
// stream soon after the final frame, and what is unread by then is lost. Pieces that wait are merged.
// consume runs on this goroutine, and must make produce end if it fails.
func readAhead(produce func(add func(*proto.ChatDeltaMessage)) error, consume func(text string, details *proto.DeltaDetails) error) error {
	var mu sync.Mutex
	var waiting strings.Builder
	var waitingDetails proto.DetailsBuffer
	var produceErr, consumeErr error
	added := make(chan struct{}, 1)
	go func() {
		defer close(added)
		produceErr = produce(func(delta *proto.ChatDeltaMessage) {
			mu.Lock()
			waiting.WriteString(delta.Delta)
			waitingDetails.Add(delta.Details)
			mu.Unlock()
			wake.Signal(added)
		})
	}()
	for range added {
		mu.Lock()
		text, details := waiting.String(), waitingDetails.Take()
		waiting.Reset()
		mu.Unlock()
		if (text != "" || details != nil) && consumeErr == nil {
			consumeErr = consume(text, details)
		}
	}
	return cmp.Or(consumeErr, produceErr)
}
