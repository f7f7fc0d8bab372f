package chat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

// seen joins the details of one answer.
type seen struct {
	reasoning string
	calls     []ToolCall
	pieces    int
	logprobs  []Logprob
}

func (s *seen) add(detail Detail) {
	s.reasoning += detail.Reasoning
	s.logprobs = append(s.logprobs, detail.Logprobs...)
	if piece := detail.Call; piece != nil {
		if piece.Index == len(s.calls) {
			s.calls = append(s.calls, ToolCall{ID: piece.ID, Name: piece.Name})
		}
		last := &s.calls[len(s.calls)-1] // Pieces come one call after another.
		last.Arguments = append(last.Arguments, piece.Arguments...)
		s.pieces++
	}
}

func (s *seen) checkCalls(t *testing.T, name string, whole []ToolCall) {
	t.Helper()
	for i := range s.calls {
		s.calls[i].Arguments, _ = argumentsObject(string(s.calls[i].Arguments))
	}
	if fmt.Sprintf("%s", s.calls) != fmt.Sprintf("%s", whole) {
		t.Errorf("%s: the pieces make %s, but the calls are %s", name, s.calls, whole)
	}
}

func TestArgumentsAreStreamedAsTheyCome(t *testing.T) {
	var got seen
	piecesBeforeTheEnd := 0
	builder := newAnswerBuilder(Request{Tools: offered(), OnDetail: got.add}, func(string) {})
	for _, function := range []functionPiece{{Name: "get_weather"}, {Arguments: []byte(`"{\"city\""`)}, {Arguments: []byte(`":\"Os"`)}} {
		_ = builder.add(update{calls: []callPiece{{Function: function}}})
		piecesBeforeTheEnd = got.pieces
	}
	if piecesBeforeTheEnd != 2 || string(got.calls[0].Arguments) != `{"city":"Os` || got.calls[0].ID == "" {
		t.Errorf("%+v", got)
	}
}

func TestReasoningIsReadInEveryKnownShape(t *testing.T) {
	inPieces := func(text string) (deltas []string) {
		for _, character := range text {
			deltas = append(deltas, fmt.Sprintf(`{"content":%q}`, string(character)))
		}
		return deltas
	}
	const text = `{"content":"Four."}`
	for name, deltas := range map[string][]string{
		"llama.cpp":      {`{"reasoning_content":"a < b"}`, text},
		"vLLM":           {`{"reasoning":"a < b","reasoning_content":"a < b"}`, text},
		"Ollama":         {`{"thinking":"a < b","content":""}`, text},
		"OpenRouter":     {`{"reasoning":null,"reasoning_details":[{"type":"reasoning.text","text":"a < b"},{"type":"reasoning.encrypted","data":"x"}]}`, text},
		"Mistral":        {`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"a < b"}]}]}`, `{"content":[{"type":"text","text":"Four."}]}`},
		"tags":           {`{"content":"\n<think>a < b</think>\n\nFour."}`},
		"tags in pieces": inPieces("<think>a < b</think>\n\nFour."),
	} {
		var got seen
		answer, err := generate(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
			for _, delta := range deltas {
				reply.Delta(delta)
			}
			reply.Finish("stop")
		}}, Request{OnDetail: got.add})
		if err != nil || answer.Text != "Four." || got.reasoning != "a < b" || answer.Reasoning != got.reasoning {
			t.Errorf("%s: %+v, %v", name, answer, err)
		}
	}
}

func TestTagsStayTextInsideAnAnswerAndForACallerWithoutDetails(t *testing.T) {
	for text, onDetail := range map[string]func(Detail){"Use <think>x</think>": func(Detail) {}, " <th": func(Detail) {}, "<think>x</think>y": nil} {
		if answer, err := generate(t, enginetest.Config{Chat: enginetest.Say(strings.Split(text, "")...)}, Request{OnDetail: onDetail}); err != nil || answer.Text != text {
			t.Errorf("%+v, %v", answer, err)
		}
	}
}

func TestOlderShapesOfAChunkAreRead(t *testing.T) {
	var got seen
	answer, err := generate(t, raw(`{"choices":[{"message":{"content":"Hi","function_call":{"name":"get_time","arguments":"{}"}},"finish_reason":"function_call",`+
		`"logprobs":{"tokens":["Hi"],"token_logprobs":[-1],"top_logprobs":[{"A":-3,"Hi":-1}]}}]}`+"\n"), Request{Tools: offered(), Logprobs: new(1), OnDetail: got.add})
	if err != nil || answer.Text != "Hi" || spell(t, answer.ToolCalls) != "get_time{}" || fmt.Sprint(got.logprobs) != "[{Hi [] -1 [{Hi [] -1 []}]}]" {
		t.Errorf("%+v, %+v, %v", answer, got, err)
	}
}

func TestOnlyALongLoopIsEnded(t *testing.T) {
	repeat := func(times int, format string) (pieces []string) {
		for i := range times {
			pieces = append(pieces, strings.Fields(strings.ReplaceAll(format, "#", fmt.Sprint(i)))...)
		}
		return pieces
	}
	for name, c := range map[string]struct {
		pieces []string
		loops  bool
	}{
		"a sentence for ever": {repeat(200, "It is what it is ."), true},
		"one word for ever":   {repeat(1000, "very"), true},
		"a numbered item":     {repeat(200, "# . The smallest planet of all is Mercury ."), true},
		"a chorus":            {repeat(10, "We all live in a yellow submarine ,"), false},
		"counting":            {repeat(1000, "# ,"), false},
		"a times table":       {repeat(200, "7 times # is about # ."), false},
	} {
		answer, err := generate(t, enginetest.Config{Chat: enginetest.Say(c.pieces...)}, Request{EndLoops: true})
		if err != nil || answer.Looped != c.loops || (answer.FinishReason == FinishLength) != c.loops || c.loops && answer.CompletionTokens > 600 {
			t.Errorf("%s: %s after %d tokens, %v", name, answer.FinishReason, answer.CompletionTokens, err)
		}
	}
}
