package embedsat_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// A Satellite needs no swarm to embed in this process.
func Example() {
	satellite, err := embedsat.New(embedsat.Config{Model: "smollm2-135m-instruct", Progress: os.Stderr})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = satellite.Run(ctx, nil) }() // WaitReady gives Run's error.
	if _, err := satellite.WaitReady(ctx); err != nil {
		log.Print(err)
		return
	}
	reply, err := satellite.Embed(ctx, []wire.Item{{Text: "cat"}, {Text: "dog"}})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(space.Cosine(reply.Results[0].Vector, reply.Results[1].Vector))
}
