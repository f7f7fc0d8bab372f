package node

import (
	"net/netip"
	"testing"

	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/fhsnode/fhsnode/proto"
)

func TestTheFirstAddressIsOneThatTheNavigatorCanDial(t *testing.T) {
	addrs, _ := parseAddrs("test", []string{
		"/ip4/192.168.1.5/tcp/4002", "/ip4/127.0.0.1/tcp/4002/ws", "/ip4/172.17.0.1/tcp/4002/ws", "/ip4/192.168.1.5/tcp/4002/ws", "/ip4/10.8.0.2/tcp/4002/ws",
	})
	ips := func(texts ...string) (parsed []netip.Addr) {
		for _, text := range texts {
			parsed = append(parsed, netip.MustParseAddr(text))
		}
		return parsed
	}
	for name, test := range map[string]struct {
		reach reach
		want  string
	}{
		"knowing nothing":             {reach{}, "192.168.1.5"},
		"a bootstrap on loopback":     {reach{toSwarm: ips("127.0.0.1")}, "192.168.1.5"},
		"a bootstrap over a VPN":      {reach{toSwarm: ips("10.8.0.2")}, "10.8.0.2"},
		"a Navigator on the LAN":      {reach{toSwarm: ips("10.8.0.2"), peer: ips("127.0.0.1", "172.17.0.1", "192.168.1.9")}, "192.168.1.5"},
		"a Navigator in a container":  {reach{toPeer: ips("172.17.0.1"), peer: ips("172.17.0.2")}, "172.17.0.1"},
		"a Navigator on this machine": {reach{toPeer: ips("127.0.0.1")}, "127.0.0.1"},
	} {
		test.reach.lans = []netip.Prefix{netip.MustParsePrefix("192.168.1.5/24"), netip.MustParsePrefix("10.8.0.2/24")}
		test.reach.virtual = []netip.Prefix{netip.MustParsePrefix("172.17.0.1/16")}
		if first := test.reach.order(addrs)[0].String(); first != "/ip4/"+test.want+"/tcp/4002/ws" {
			t.Errorf("%s: %s comes first", name, first)
		}
	}
}

func TestMessageIDsAreThoseOfJavaScript(t *testing.T) {
	identity := proto.NewIdentity()
	author, _ := identity.DID().PeerID()
	key, _ := crypto.MarshalPublicKey(identity.PrivKey().GetPublic())
	if id := messageID(&pubsubpb.Message{From: []byte(author), Seqno: []byte("12345678")}); id != string(key)+"12345678" {
		t.Errorf("got %x", id)
	}
}
