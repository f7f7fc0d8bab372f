// Command caller joins an FHS swarm, calls a tool and prints the result.
//
//	go run ./examples/caller BOOTSTRAP_MULTIADDR count_words '{"text": "one two three"}'
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: caller BOOTSTRAP_MULTIADDR TOOL JSON")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatalf("%q", err) // Quoted, since it may hold a peer's text.
	}
}

func run(bootstrap, tool, argumentsJSON string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	arguments, err := proto.ValueFromJSON([]byte(argumentsJSON))
	if err != nil {
		return err
	}
	identity, err := node.LoadIdentity("caller-identity.json")
	if err != nil {
		return err
	}
	n, err := node.Join(ctx, node.Config{Identity: identity, Bootstrap: []string{bootstrap}})
	if err != nil {
		return err
	}
	defer n.Close()

	result, err := n.Caller().CallTool(ctx, mission.Want{}, tool, arguments)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%s\n", result.Value.JSON())
	return err
}
