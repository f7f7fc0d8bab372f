package address

import (
	"net/netip"
	"testing"
)

func TestTheFirstAddressIsOneThatTheNavigatorCanDial(t *testing.T) {
	addrs, _ := Parse("test", []string{
		"/ip4/192.168.1.5/tcp/4002", "/ip4/127.0.0.1/tcp/4002/ws", "/ip4/172.17.0.1/tcp/4002/ws", "/ip4/192.168.1.5/tcp/4002/ws", "/ip4/10.8.0.2/tcp/4002/ws",
	})
	ips := func(texts ...string) (parsed []netip.Addr) {
		for _, text := range texts {
			parsed = append(parsed, netip.MustParseAddr(text))
		}
		return parsed
	}
	for name, test := range map[string]struct {
		reach Reach
		want  string
	}{
		"knowing nothing":             {Reach{}, "192.168.1.5"},
		"a bootstrap on loopback":     {Reach{ToSwarm: ips("127.0.0.1")}, "192.168.1.5"},
		"a bootstrap over a VPN":      {Reach{ToSwarm: ips("10.8.0.2")}, "10.8.0.2"},
		"a Navigator on the LAN":      {Reach{ToSwarm: ips("10.8.0.2"), Peer: ips("127.0.0.1", "172.17.0.1", "192.168.1.9")}, "192.168.1.5"},
		"a Navigator in a container":  {Reach{ToPeer: ips("172.17.0.1"), Peer: ips("172.17.0.2")}, "172.17.0.1"},
		"a Navigator on this machine": {Reach{ToPeer: ips("127.0.0.1")}, "127.0.0.1"},
	} {
		test.reach.LANs = []netip.Prefix{netip.MustParsePrefix("192.168.1.5/24"), netip.MustParsePrefix("10.8.0.2/24")}
		test.reach.Virtual = []netip.Prefix{netip.MustParsePrefix("172.17.0.1/16")}
		if first := test.reach.Order(addrs)[0].String(); first != "/ip4/"+test.want+"/tcp/4002/ws" {
			t.Errorf("%s: %s comes first", name, first)
		}
	}
}
