package mission_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// parrot is a ChatService that repeats the last message.
type parrot struct{}

func (parrot) Run(ctx context.Context, report func(mission.Status)) error {
	report(mission.Status{Ready: true, Slots: 1, Models: []*proto.ModelDescriptor{{Id: "parrot"}}})
	<-ctx.Done()
	return nil
}

func (parrot) Chat(ctx context.Context, request *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	if len(request.Messages) == 0 {
		return nil, proto.Errorf(proto.InvalidArguments, "there is nothing to repeat")
	}
	if err := turn.TakeSlot(ctx); err != nil {
		return nil, err
	}
	text := request.Messages[len(request.Messages)-1].Content
	turn.Delta(text)
	return &proto.ChatCompletedMessage{Content: text}, nil
}

// One node serves a ChatService, and another asks it a question.
func Example() {
	ctx := context.Background()
	star, err := node.New(node.Config{Service: parrot{}, Listen: []string{"/ip4/127.0.0.1/tcp/0"}})
	if err != nil {
		log.Panic(err)
	}
	defer star.Close()
	go func() { _ = star.Run(ctx) }()
	caller, err := node.Join(ctx, node.Config{Bootstrap: star.Addrs()})
	if err != nil {
		log.Panic(err)
	}
	defer caller.Close()

	question := &proto.ChatRequestMessage{Messages: []*proto.Message{{Role: "user", Content: "Hello"}}}
	answer, err := caller.Caller().Chat(ctx, mission.Want{}, question, nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(answer.Model, "says", answer.Content)
	// Output: parrot says Hello
}
