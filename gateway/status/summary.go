package status

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// summaryProtocol answers a new stream with a summary in JSON. Adverts come only every 30 s, and only from providers.
	summaryProtocol    = protocol.ID("/fhsnode/summary/1")
	maxSummaryBytes    = 2 << 10
	summariesPerSecond = 100
	// answerTimeout is how long a peer may be silent before the page says so.
	answerTimeout = 4 * time.Second
)

// summary is what a node tells the status page of another. It holds no text of an engine's, which could name its address.
type summary struct {
	Role string `json:"role"`
	Name string `json:"name"`
	// Load counts the missions that run or wait, and Queued those of them that wait.
	Load       int  `json:"load"`
	Queued     int  `json:"queued"`
	HasWarning bool `json:"hasWarning"`
}

// ServeSummary lets other nodes' pages show this node's role and its load of the moment.
// Members are told the node's name, which may be its host's. Others are told publicName.
func ServeSummary(n *node.Node, role, publicName string) {
	limit := rate.NewLimiter(summariesPerSecond, summariesPerSecond)
	n.Host().SetStreamHandler(summaryProtocol, func(stream network.Stream) {
		defer stream.Close()
		if !limit.Allow() {
			return
		}
		own := summarize(n.State(), role)
		asker, _ := proto.DIDFromPeer(stream.Conn().RemotePeer()) // A peer with no DID is no member.
		if !n.IsMember(asker) {
			own.Name = publicName
		}
		_ = stream.SetDeadline(time.Now().Add(answerTimeout))
		_ = json.NewEncoder(stream).Encode(own) // The asker sees the failure.
	})
}

func summarize(state node.State, role string) summary {
	own := summary{Role: role, Name: state.Name}
	if provider := state.Provider; provider != nil {
		own.Load, own.Queued, own.HasWarning = provider.Running+provider.Queued, provider.Queued, len(provider.Status.Warnings) > 0
	}
	return own
}

// askSummary returns nil and no error for a peer that is alive but gives no summary, as galaxIA's own nodes do.
func askSummary(ctx context.Context, h host.Host, target peer.AddrInfo) (*summary, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := h.Connect(ctx, target); err != nil {
		return nil, err
	}
	stream, err := h.NewStream(network.WithAllowLimitedConn(ctx, "status page"), target.ID, summaryProtocol)
	if errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	text, err := io.ReadAll(io.LimitReader(stream, maxSummaryBytes))
	if err != nil {
		return nil, err
	}
	var answer *summary
	_ = json.Unmarshal(text, &answer) // Whatever it has sent, it is alive.
	return answer, nil
}
