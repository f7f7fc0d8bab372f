package mission

import (
	"strings"
	"sync"
)

// readAhead hands consume what produce adds, without ever making produce wait: a provider resets its
// stream soon after the final frame, and what is unread by then is lost. Pieces that wait are merged.
// consume runs on this goroutine, and must make produce end if it fails.
func readAhead(produce func(add func(text string)) error, consume func(text string) error) error {
	var mu sync.Mutex
	var waiting strings.Builder
	var produceErr, consumeErr error
	added := make(chan struct{}, 1)
	go func() {
		defer close(added)
		produceErr = produce(func(text string) {
			mu.Lock()
			waiting.WriteString(text)
			mu.Unlock()
			select {
			case added <- struct{}{}:
			default:
			}
		})
	}()
	for range added {
		mu.Lock()
		text := waiting.String()
		waiting.Reset()
		mu.Unlock()
		if text != "" && consumeErr == nil {
			consumeErr = consume(text)
		}
	}
	if consumeErr != nil {
		return consumeErr
	}
	return produceErr
}
