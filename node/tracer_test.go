package node

import (
	"errors"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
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
		for deadline := time.Now().Add(time.Minute); caller.open.routed.has(id) != routed || caller.open.reaches(id) != routed; time.Sleep(time.Millisecond) {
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
