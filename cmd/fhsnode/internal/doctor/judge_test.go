package doctor

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/proto"
)

func verdicts(findings []Finding) string {
	var words []string
	for _, finding := range findings {
		words = append(words, string(finding.Verdict))
	}
	return strings.Join(words, " ")
}

func TestTheMajorityDecidesWhoseClockIsWrong(t *testing.T) {
	for want, clocks := range map[string][]time.Duration{
		"skip":    nil,
		"ok":      {time.Second, -29 * time.Second},
		"ok warn": {0, time.Second, time.Hour},
		"FAIL":    {0, -time.Minute, -time.Minute},
	} {
		ahead := make(map[proto.DID]time.Duration)
		for _, clock := range clocks {
			ahead[proto.NewIdentity().DID()] = clock
		}
		if got := verdicts(judgeClocks(ahead)); got != want {
			t.Errorf("%v gave %q, want %q", clocks, got, want)
		}
	}
}

// These addresses are judged, and never dialled.
func TestAddressesAreJudgedByWhereTheyWereTriedFrom(t *testing.T) {
	const loopback, lan, public = "/ip4/127.0.0.1/tcp/1/ws", "/ip4/192.168.1.2/tcp/1/ws", "/dns4/node.example.org/tcp/1/ws"
	refused := errors.New("bootstrap ADDR: the connection was refused: start that node")
	for _, test := range []struct {
		view         addressView
		addrs        []string
		failures     []error
		want, saying string
	}{
		{addressView{own: true}, []string{lan}, []error{nil}, "ok", "from this machine only"},
		{addressView{own: true, swarmIsRemote: true}, []string{loopback}, []error{nil}, "FAIL", "only loopback"},
		{addressView{own: true, unannouncedContainer: true}, []string{lan}, []error{nil}, "warn", "in a container"},
		{addressView{own: true}, []string{public}, []error{refused}, "warn", "its own public address"},
		{addressView{}, []string{public}, []error{refused}, "FAIL", "firewall"},
		{addressView{}, []string{lan, loopback}, []error{nil, refused}, "ok", lan},
		{addressView{}, []string{public, lan}, []error{refused, nil}, "FAIL ok", "dials no other"},
		{addressView{relayed: true}, []string{lan}, []error{refused}, "warn", "relay"},
	} {
		view := test.view
		view.did, view.failures = proto.NewIdentity().DID(), test.failures
		for _, addr := range test.addrs {
			view.direct = append(view.direct, multiaddr.StringCast(addr))
		}
		if got := view.judge(); verdicts(got) != test.want || !strings.Contains(got[0].Detail+got[0].Fix, test.saying) {
			t.Errorf("%+v gave %+v, want %s with %q", view, got, test.want, test.saying)
		}
	}
}

func TestABootstrapIsKnownToBeRemoteInEitherSpelling(t *testing.T) {
	for addr, want := range map[string]bool{
		"/ip4/192.0.2.1/tcp/4001/ws": true, "192.0.2.1:4001": true, "atlas.example:4001": true,
		"/ip4/127.0.0.1/tcp/4001/ws": false, "/dns4/localhost/tcp/4001": false, "localhost:4001": false, "[::1]:4001": false,
	} {
		if isRemote(addr) != want {
			t.Errorf("%s: want %t", addr, want)
		}
	}
}
