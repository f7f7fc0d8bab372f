package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// show asks the question twice, and then embeds some words.
func (d *demo) show(ctx context.Context, question string) error {
	winner, err := d.ask(ctx, "1. A question goes to auction, and the answer streams back.", question)
	if err != nil {
		return err
	}
	other := d.nodes[demoStarA]
	if winner == other.node.DID() {
		other = d.nodes[demoStarB]
	}
	shared := func() bool { return other.cacheStats().Bytes > 0 }
	if !backoff.Until(ctx, 5*time.Second, shared) {
		d.console.say("\nThat answer did not pass the quality gate, so it was not cached: try another --question.")
	} else if _, err := d.ask(ctx, "2. The same question goes to the other Star, which has heard the answer by gossip.", question, other.node.DID()); err != nil {
		return err
	}
	return d.embed(ctx, "3. The Satellite embeds some words. Their cosine similarities:", []string{"cat", "dog", "king", "queen", "Paris", "London"})
}

// want shows the auction as it happens.
func (d *demo) want(only ...proto.DID) mission.Want {
	start := time.Now()
	return mission.Want{Providers: only, Watch: func(message proto.Signed) {
		var step string
		switch message := message.(type) {
		case *proto.MissionOfferMessage:
			step = "offer   " + strings.Join(message.RequiredCapabilities, ", ")
		case *proto.MissionBidMessage:
			step = fmt.Sprintf("bid     %s, with %s", d.names[message.Signer()], message.OfferedModel)
		case *proto.MissionAssignMessage:
			step = "assign  " + d.names[proto.DID(message.AssignedProvider)]
		}
		_ = d.console.print("  %6.1f ms  %s\n", time.Since(start).Seconds()*1000, step) // The answer's printing reports a closed output.
	}}
}

func (d *demo) ask(ctx context.Context, title, question string, only ...proto.DID) (proto.DID, error) {
	if err := d.console.print("\n%s\n  > %s\n", title, question); err != nil {
		return "", err
	}
	start := time.Now()
	request := &proto.ChatRequestMessage{Messages: []*proto.Message{{Role: "user", Content: question}}}
	result, err := streamAnswer(ctx, d.console, d.caller.Caller(), d.want(only...), request)
	if err != nil {
		return "", err
	}
	how := "generated it"
	if report := result.GetReport(); report.GetCached() {
		how = "served " + d.names[proto.DID(report.Producer)] + "'s answer from its cache"
	}
	return result.Provider, d.console.print("  %s %s in %s.\n", d.names[result.Provider], how, time.Since(start).Round(100*time.Microsecond))
}

func (d *demo) embed(ctx context.Context, title string, words []string) error {
	if err := d.console.print("\n%s\n", title); err != nil {
		return err
	}
	var request wire.Request
	for _, word := range words {
		request.Items = append(request.Items, wire.Item{Key: word, Text: " " + word}) // As a word stands in a sentence.
	}
	result, err := d.caller.Caller().CallTool(ctx, d.want(), wire.Tool, request.Value())
	if err != nil {
		return err
	}
	reply, err := wire.ParseReply(result.Value, request)
	if err != nil {
		return err
	}
	var table strings.Builder
	fmt.Fprintf(&table, "%8s", "")
	for i, word := range words {
		if err := reply.Results[i].Err; err != nil {
			return fmt.Errorf("%s: %w", word, err)
		}
		fmt.Fprintf(&table, "%8s", word)
	}
	for i, word := range words {
		fmt.Fprintf(&table, "\n%8s", word)
		for _, other := range reply.Results {
			fmt.Fprintf(&table, "%8.2f", space.Cosine(reply.Results[i].Vector, other.Vector))
		}
	}
	return d.console.print("%s\n  (%s)\n", table.String(), reply.Space)
}
