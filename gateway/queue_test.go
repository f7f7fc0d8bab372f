package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// burst sends the requests at once, through the server's budget, and counts the replies by status and error code.
func (s simulation) burst(count int, body string) map[string]int {
	s.mux = newBudget(s.mux)
	var mu sync.Mutex
	var requests sync.WaitGroup
	outcomes := map[string]int{}
	for range count {
		requests.Go(func() {
			recorder := s.post(chatPath, body)
			if recorder.Code != http.StatusOK && recorder.Header().Get("Retry-After") == "" {
				s.t.Errorf("status %d has no Retry-After", recorder.Code)
			}
			mu.Lock()
			defer mu.Unlock()
			outcomes[fmt.Sprint(recorder.Code, " ", gjson.Get(recorder.Body.String(), "error.code").Str)]++
		})
	}
	requests.Wait()
	return outcomes
}

func TestOnlyRequestsBeyondTheQueueAreRefused(t *testing.T) {
	const patience, beyond = time.Minute, 100
	simulate(t, func(request *proto.ChatRequestMessage, turn mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
		time.Sleep(patience + time.Second)
		return sayOK(request, turn)
	}, func(s simulation) {
		// The clients leave before any is answered. Until then, those that fit in the queue must still be waiting.
		gateway := s.mux
		s.mux = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, leave := context.WithCancel(r.Context())
			defer time.AfterFunc(patience, leave).Stop()
			gateway.ServeHTTP(w, r.WithContext(ctx))
		})
		got := s.burst(mission.MaxMissions+beyond, `{`+hello+`}`)
		if got["503 cancelled"] != mission.MaxMissions || got["429 overloaded"] != beyond {
			t.Errorf("outcomes %v", got)
		}
		time.Sleep(2 * patience)
	})
}

func TestABodyThatHasBeenReadMakesRoomForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 2 * mediumBudget / mediumBodyBytes
		var allRead sync.WaitGroup
		allRead.Add(count)
		handler := newBudget(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			r.Body.Close()
			allRead.Done()
			allRead.Wait() // The test fails as a deadlock if any is kept out.
		}))
		for range count {
			go handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Repeat(" ", mediumBodyBytes))))
		}
		allRead.Wait()
	})
}

func TestAModelThatIsLoadingStaysListedAndIsWaitedFor(t *testing.T) {
	simulate(t, sayOK, func(s simulation) {
		const question = `{"model":"test-model","stream":true,` + hello + `}`
		s.star.Change(func(status *mission.Status) { status.Ready, status.State = false, beacon.Loading })
		time.Sleep(5 * time.Second)
		s.expect("/v1/models", "GET", 200, "test-model")
		s.expect("/api/ps", "GET", 200, `{"models":[]}`)
		s.expect(chatPath, `{"model":"misspelt",`+hello+`}`, 404, "model_not_found")
		if s.expect(chatPath, question, 503).Header().Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
		time.AfterFunc(9*time.Second, func() { s.star.Change(func(status *mission.Status) { status.Ready = true }) })
		s.expect(chatPath, question, 200, "OK", "[DONE]")
	})
}
