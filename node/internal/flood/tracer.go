package flood

import (
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Tracer is a pubsub.RawTracer, which is the only way to learn what GossipSub has done with a message or a peer.
type Tracer struct {
	Shedder *Shedder
	routed  sync.Map
}

// Routes reports whether GossipSub can graft the peer, which it can a moment after the stream to it has opened.
func (t *Tracer) Routes(id peer.ID) bool {
	_, routed := t.routed.Load(id)
	return routed
}

// RejectMessage counts what GossipSub drops itself. A validator counts its own.
func (t *Tracer) RejectMessage(m *pubsub.Message, why string) {
	t.Shedder.dequeue(m.Message, false, time.Now())
	if why == pubsub.RejectValidationQueueFull || why == pubsub.RejectValidationThrottled {
		t.Shedder.dropped.Add(dropCongested)
	} else if why != pubsub.RejectValidationIgnored && why != pubsub.RejectValidationFailed {
		t.Shedder.dropped.Add(DropInvalid)
	}
}

//revive:disable:exported The rest are pubsub.RawTracer's.

func (t *Tracer) OnNewOutboundStream(id peer.ID, _ protocol.ID)      { t.routed.Store(id, true) }
func (t *Tracer) OnClosedOutboundStream(id peer.ID)                  { t.routed.Delete(id) }
func (t *Tracer) Join(topic string)                                  { t.Shedder.setJoined(topic, true) }
func (t *Tracer) Leave(topic string)                                 { t.Shedder.setJoined(topic, false) }
func (t *Tracer) ValidateMessage(m *pubsub.Message)                  { t.Shedder.dequeue(m.Message, true, time.Now()) }
func (t *Tracer) DuplicateMessage(m *pubsub.Message)                 { t.Shedder.dequeue(m.Message, false, time.Now()) }
func (t *Tracer) DropRPC(*pubsub.RPC, peer.ID)                       { t.Shedder.dropped.Add(dropSlowPeer) }
func (*Tracer) Graft(peer.ID, string)                                {}
func (*Tracer) Prune(peer.ID, string)                                {}
func (*Tracer) DeliverMessage(*pubsub.Message)                       {}
func (*Tracer) ThrottlePeer(peer.ID)                                 {}
func (*Tracer) RecvRPC(*pubsub.RPC)                                  {}
func (*Tracer) SendRPC(*pubsub.RPC, peer.ID)                         {}
func (*Tracer) SendRPCCompleted(*pubsub.RPC, peer.ID, time.Duration) {}
func (*Tracer) UndeliverableMessage(*pubsub.Message)                 {}
