package node_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
)

// Two nodes that hold one Token form a private swarm. Each would normally run on a machine of its own,
// with the text of the token passed from one to the other.
func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	token, err := node.NewToken()
	if err != nil {
		log.Panic(err)
	}
	star, err := node.New(node.Config{Token: token, Service: missiontest.NewStar(missiontest.Echo), Listen: []string{"/ip4/127.0.0.1/tcp/0"}})
	if err != nil {
		log.Panic(err)
	}
	defer star.Close()
	go func() { _ = star.Run(ctx) }() // Close returns its error.

	invitation, err := token.WithAddrs(star.Addrs()...)
	if err != nil {
		log.Panic(err)
	}
	laptop, err := node.Join(ctx, node.Config{Token: invitation})
	if err != nil {
		log.Panic(err)
	}
	defer laptop.Close()
	answer, err := laptop.Caller().Chat(ctx, mission.Want{}, missiontest.Question("hello"), nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(answer.Content, laptop.IsMember(star.DID()))
	// Output: hello true
}
