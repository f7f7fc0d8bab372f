package star_test

import (
	"fmt"

	"github.com/fhsnode/fhsnode/star"
)

// A Star is given to a node as its service, and the node runs it.
func ExampleNew() {
	_, err := star.New(star.Config{EngineURL: "http://127.0.0.1:11434", ModelID: "qwen2.5:3b"})
	fmt.Println(err)

	_, err = star.New(star.Config{})
	fmt.Println(err)
	// Output:
	// <nil>
	// a Star needs an engine: give Config.EngineURL for one that is running, or Config.ModelFile to run one
}
