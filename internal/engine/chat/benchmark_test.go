package chat

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

// BenchmarkGenerate reads a recorded 64-token stream over loopback, with our client and with OpenAI's.
func BenchmarkGenerate(b *testing.B) {
	recorded := httptest.NewRecorder()
	enginetest.New(enginetest.Instant(64)).ServeHTTP(recorded, httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader("{}")))
	url := enginetest.Start(b, enginetest.Config{Routes: map[string]http.HandlerFunc{
		"/v1/chat/completions": func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = w.Write(recorded.Body.Bytes())
		},
	}}).URL
	client, _ := engine.NewClient(url, "")
	ours, err := Discover(b.Context(), client, Config{})
	if err != nil {
		b.Fatal(err)
	}
	theirs := openai.NewChatCompletionService(option.WithBaseURL(url + "/v1"))

	var ourTime, theirTime time.Duration
	for b.Loop() {
		began := time.Now()
		answer, err := ours[0].Generate(b.Context(), Request{Messages: []Message{{Role: "user", Content: "Hi"}}}, func(string) {})
		between := time.Now()
		var text strings.Builder
		stream := theirs.NewStreaming(b.Context(), openai.ChatCompletionNewParams{Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")}})
		for stream.Next() {
			for _, choice := range stream.Current().Choices {
				text.WriteString(choice.Delta.Content)
			}
		}
		stream.Close()
		ourTime, theirTime = ourTime+between.Sub(began), theirTime+time.Since(between)
		if err != nil || text.String() != answer.Text {
			b.Fatal(err, stream.Err())
		}
	}
	b.ReportMetric(float64(ourTime.Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(float64(theirTime)/float64(ourTime), "x-openai-go")
}
