package node

import (
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// routedPeers are those that GossipSub can graft. It learns of one a moment after the stream to it has opened.
type routedPeers struct {
	deafTracer
	peers sync.Map
}

func (r *routedPeers) OnNewOutboundStream(id peer.ID, _ protocol.ID) { r.peers.Store(id, true) }
func (r *routedPeers) OnClosedOutboundStream(id peer.ID)             { r.peers.Delete(id) }

func (r *routedPeers) has(id peer.ID) bool {
	_, routed := r.peers.Load(id)
	return routed
}

// deafTracer is the part of a pubsub.RawTracer that it has no use for.
type deafTracer struct{}

func (deafTracer) OnNewOutboundStream(peer.ID, protocol.ID)             {}
func (deafTracer) OnClosedOutboundStream(peer.ID)                       {}
func (deafTracer) Join(string)                                          {}
func (deafTracer) Leave(string)                                         {}
func (deafTracer) Graft(peer.ID, string)                                {}
func (deafTracer) Prune(peer.ID, string)                                {}
func (deafTracer) ValidateMessage(*pubsub.Message)                      {}
func (deafTracer) DeliverMessage(*pubsub.Message)                       {}
func (deafTracer) DuplicateMessage(*pubsub.Message)                     {}
func (deafTracer) RejectMessage(*pubsub.Message, string)                {}
func (deafTracer) ThrottlePeer(peer.ID)                                 {}
func (deafTracer) RecvRPC(*pubsub.RPC)                                  {}
func (deafTracer) SendRPC(*pubsub.RPC, peer.ID)                         {}
func (deafTracer) SendRPCCompleted(*pubsub.RPC, peer.ID, time.Duration) {}
func (deafTracer) DropRPC(*pubsub.RPC, peer.ID)                         {}
func (deafTracer) UndeliverableMessage(*pubsub.Message)                 {}
