package node

import (
	"errors"
	"testing"
	"time"

	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/proto"
)

// An open stream is not enough: the router may not have taken it up, and would then graft no one.
func TestAPeerCountsOnlyWhileGossipSubRoutesToIt(t *testing.T) {
	hub, err := New(Config{Hub: true, Listen: []string{"/ip4/127.0.0.1/tcp/0"}})
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- hub.Run(t.Context()) }()
	caller, err := Join(t.Context(), Config{Bootstrap: hub.Addrs()})
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()
	await := func(what string, id peer.ID, routed bool) {
		for deadline := time.Now().Add(time.Minute); caller.open.tracer.Routes(id) != routed || caller.open.reaches(id) != routed; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal(what)
			}
		}
	}
	await("the hub is not routed", hub.host.ID(), true)
	if err := errors.Join(hub.Close(), <-stopped); err != nil {
		t.Fatal(err)
	}
	await("a departed peer is remembered", hub.host.ID(), false)
}

func TestMessageIDsAreThoseOfJavaScript(t *testing.T) {
	identity := proto.NewIdentity()
	author, _ := identity.DID().PeerID()
	key, _ := crypto.MarshalPublicKey(identity.PrivKey().GetPublic())
	if id := messageID(&pubsubpb.Message{From: []byte(author), Seqno: []byte("12345678")}); id != string(key)+"12345678" {
		t.Errorf("got %x", id)
	}
}
