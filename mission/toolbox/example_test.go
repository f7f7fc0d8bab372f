package toolbox_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

// A Box is what node.Config.Service takes. Here it is called directly.
func ExampleNewTool() {
	type request struct {
		Text string `json:"text" jsonschema:"The text whose words are counted."`
	}
	tools, err := toolbox.New(toolbox.NewTool("count_words", "Counts the words of a text.",
		func(_ context.Context, in request) (int, error) { return len(strings.Fields(in.Text)), nil }))
	if err != nil {
		log.Fatal(err)
	}
	for _, text := range []string{`{"text": "one two three"}`, `{}`} {
		arguments, _ := proto.ValueFromJSON([]byte(text))
		result, err := tools.CallTool(context.Background(), "count_words", arguments)
		if err != nil {
			fmt.Println(proto.CodeOf(err))
			continue
		}
		fmt.Printf("%s\n", result.JSON())
	}
	// Output:
	// 3
	// INVALID_ARGUMENTS
}

func TestAnInferredSchemaTakesWhatItsStructDoes(t *testing.T) {
	type request struct {
		File  []byte   `json:"file"`
		Tags  []string `json:"tags,omitempty"`
		Limit *int     `json:"limit,omitempty"`
	}
	tools, err := toolbox.New(toolbox.NewTool("read", "", func(_ context.Context, in request) (string, error) { return string(in.File), nil }))
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{`{"file": "aGk="}`: "hi", `{"file": "aGk=", "tags": ["a"], "limit": 2}`: "hi", `{"tags": []}`: "", `{"file": "aGk=", "limit": "2"}`: ""} {
		arguments, _ := proto.ValueFromJSON([]byte(text))
		if result, err := tools.CallTool(t.Context(), "read", arguments); result.GetStringValue() != want {
			t.Errorf("%s gave %v, %v", text, result, err)
		}
	}

	_, err = toolbox.New(toolbox.NewTool("bad", "", func(context.Context, struct{ Events chan int }) (int, error) { return 0, nil }))
	if err == nil || !strings.Contains(err.Error(), "set Tool.Schema") {
		t.Errorf("a type with no schema gave %v", err)
	}
}
