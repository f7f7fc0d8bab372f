package cachegossip_test

import (
	"fmt"
	"log"
	"os"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/proto"
)

func Example() {
	dir, err := os.MkdirTemp("", "cache")
	if err != nil {
		log.Fatal(err)
	}
	cache, err := cachegossip.Open(cachegossip.Config{Dir: dir, Identity: proto.NewIdentity()})
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	defer cache.Close()

	question := cachegossip.Question{
		Tokens: []uint32{785, 6722, 315, 9625, 374},
		Model:  cachegossip.Model{Name: "qwen2.5-0.5b-instruct", Params: 494e6, Tokenizer: "qwen2"},
	}
	_, err = cache.Put(question, cachegossip.Answer{
		Text: "Paris.", Tokens: []uint32{59604, 13}, FinishReason: "stop",
		Attestation: cachegossip.Attestation{Pass: true, Token: 12095},
	})
	hit, ok := cache.Lookup(question)
	fmt.Println(err, ok, hit.Text, hit.QueryHash)
	// Output: <nil> true Paris. 023c6a1404e0
}
