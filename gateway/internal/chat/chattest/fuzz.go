// Package chattest fuzzes the parsers of dialects.
package chattest

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

const mutantsPerSeed = 400

var (
	// scalar matches a key, a string, a number or a literal.
	scalar    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[\w.-]+`)
	oddValues = []string{`null`, `true`, `0`, `-1`, `1e999`, `0.5`, `""`, `"\ud800"`, `"data:"`, `"{"`, `[]`, `{}`, `[null]`, `[[{}]]`, `{"type":1}`, `"\r\n"`, `]`}
	safeNames = regexp.MustCompile(`^[\w., -]*$`)
)

// mutate replaces a few scalars with odd values, or with other scalars of the same request.
func mutate(random *rand.Rand, request string) string {
	for range 1 + random.IntN(3) {
		places := scalar.FindAllStringIndex(request, -1)
		target, source := places[random.IntN(len(places))], places[random.IntN(len(places))]
		replacement := request[source[0]:source[1]]
		if request[target[1]] != ':' && random.IntN(3) > 0 {
			replacement = oddValues[random.IntN(len(oddValues))]
		}
		request = request[:target[0]] + replacement + request[target[1]:]
	}
	return request
}

// Fuzz checks that parse takes each seed, and that it either refuses any other body as the client's
// fault or makes a request that a Star can be sent. A plain go test runs the same mutants of the seeds each time.
func Fuzz(f *testing.F, parse func(*chat.Request, *body.Object), seeds ...string) {
	read := func(text string) (*chat.Request, http.Header, error) {
		recorder := httptest.NewRecorder()
		q, err := chat.Read(recorder, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(text)), parse)
		return q, recorder.Header(), err
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, seed := range seeds {
		if _, _, err := read(seed); err != nil {
			f.Fatalf("%s: %v", seed, err)
		}
		f.Add(seed)
		for range mutantsPerSeed {
			f.Add(mutate(random, seed))
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		q, header, err := read(text)
		if names := header.Get(reply.HeaderLeftOut); !safeNames.MatchString(names) {
			t.Errorf("%s: the header has %q", text, names)
		}
		if err == nil {
			checkSendable(t, text, q)
		} else if failure := reply.Explain(err); failure.Status != http.StatusBadRequest {
			t.Errorf("%s: the client's fault got status %d: %v", text, failure.Status, err)
		}
	})
}

func checkSendable(t *testing.T, text string, q *chat.Request) {
	options := q.Options
	if err := proto.Check(q.ChatRequestMessage); err != nil || len(q.Tools) != len(options.ToolSchemas) {
		t.Errorf("%s became %v: %v", text, q, err)
	}
	for _, option := range append([]string{options.ToolChoice, options.ResponseFormat, options.LogitBias, options.LlamaSamplers, options.ChatTemplateKwargs}, options.ToolSchemas...) {
		if option != "" && !json.Valid([]byte(option)) {
			t.Errorf("%s gave an option that is not JSON: %s", text, option)
		}
	}
	for _, message := range q.Messages {
		if message.Role == "" {
			t.Errorf("%s gave a message with no role", text)
		}
		for _, image := range message.GetDetails().GetImages() {
			if int(image.Offset) > len(message.Content) || !strings.HasPrefix(image.MediaType, "image/") {
				t.Errorf("%s gave the image %v", text, image)
			}
		}
	}
}
