package connect

import (
	"net/netip"
	"testing"

	"github.com/fhsnode/fhsnode/node/internal/address"
)

const lanPeer = "/p2p/12D3KooWLcmidhVcUVNZp9ThJL3fGFdVk7sWQ7KCUd9Cowp8DVRf"

func testLAN() []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix("192.168.1.5/24")} }

func TestAnAnnouncementPointsOnlyIntoTheLAN(t *testing.T) {
	const good = "/ip4/192.168.1.9/tcp/4002/ws"
	peers := lanPeers([]string{
		"dnsaddr=/ip4/127.0.0.1/tcp/4002" + lanPeer, "dnsaddr=/ip4/198.51.100.1/tcp/4002" + lanPeer, "dnsaddr=/dns4/example.org/tcp/4002" + lanPeer,
		"dnsaddr=" + good + lanPeer + "/p2p-circuit" + lanPeer, "dnsaddr=" + good, "dnsaddr=" + lanPeer, "", "dnsaddr=" + good + lanPeer,
	}, testLAN())
	if len(peers) != 1 || len(peers[0].Addrs) != 1 || peers[0].Addrs[0].String() != good {
		t.Errorf("got %v", peers)
	}
}

func FuzzLANPeers(f *testing.F) {
	f.Add("dnsaddr=/ip4/192.168.1.9/tcp/4002/ws" + lanPeer)
	f.Add("dnsaddr=/ip6/::ffff:192.168.1.9/udp/1/quic-v1" + lanPeer)
	f.Fuzz(func(t *testing.T, record string) {
		for _, info := range lanPeers([]string{record}, testLAN()) {
			if len(info.Addrs) != 1 || !address.Within(testLAN(), address.IP(info.Addrs[0])) {
				t.Errorf("got %v", info)
			}
		}
	})
}
