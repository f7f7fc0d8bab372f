package doctor

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// An advert lasts 60 s and comes every 30 s, so from here on a node flickers in and out of rosters.
	harmfulSkew   = 30 * time.Second
	clockPatience = 5 * time.Second
	fixClock      = "set this machine's clock by NTP (timedatectl set-ntp true)"
)

// checkClock compares this machine's clock with the times that providers sign, or else with the bootstrap's.
func (e *exam) checkClock(ctx context.Context, n *node.Node, deadline time.Time) {
	ahead := e.peerClocks(ctx, n)
	if len(ahead) == 0 {
		ahead = bootstrapClocks(ctx, n)
	}
	if len(ahead) == 0 {
		e.listen(ctx, deadline, func() bool { return len(e.otherProviders(n)) > 0 || n.State().ClockSkew != nil })
		ahead = e.peerClocks(ctx, n)
	}
	for _, finding := range judgeClocks(ahead) {
		e.Report(finding)
	}
}

func judgeClocks(ahead map[proto.DID]time.Duration) []Finding {
	if len(ahead) == 0 {
		return []Finding{{Check: checkClock, Verdict: Skip, Detail: "no other node gave a time to compare it with"}}
	}
	off := slices.DeleteFunc(slices.Sorted(maps.Keys(ahead)), func(did proto.DID) bool { return ahead[did].Abs() < harmfulSkew })
	agreeing := len(ahead) - len(off)
	if len(off) > agreeing {
		detail := fmt.Sprintf("%s (%d of %d peers differ), so they ignore each other's messages", DescribeSkew(off[0], ahead[off[0]]), len(off), len(ahead))
		return []Finding{{checkClock, Fail, detail, fixClock + "; if it is right, set that peer's"}}
	}
	findings := []Finding{{Check: checkClock, Verdict: Pass, Detail: fmt.Sprintf("within %s of the time of %d of %d peers", harmfulSkew, agreeing, len(ahead))}}
	for _, did := range off {
		findings = append(findings, Finding{checkClock, Warn, DescribeSkew(did, ahead[did]), "set that machine's clock by NTP"})
	}
	return findings
}

// DescribeSkew says how far a peer's clock is ahead of this machine's, or behind it.
func DescribeSkew(did proto.DID, ahead time.Duration) string {
	if ahead < 0 {
		return fmt.Sprintf("the clock of %s is %s behind this machine's", did.Short(), -ahead.Round(time.Second))
	}
	return fmt.Sprintf("the clock of %s is %s ahead of this machine's", did.Short(), ahead.Round(time.Second))
}

func (e *exam) isOwn(did proto.DID) bool { return e.Node != nil && did == e.Node.did() }

func (e *exam) otherProviders(n *node.Node) (dids []proto.DID) {
	for _, p := range n.Roster().Peers() {
		if p.Provides() && !e.isOwn(p.DID) {
			dids = append(dids, p.DID)
		}
	}
	return dids
}

func (e *exam) peerClocks(ctx context.Context, n *node.Node) map[proto.DID]time.Duration {
	asked := e.otherProviders(n)
	for _, id := range n.Host().Network().Peers() {
		if did, err := proto.DIDFromPeer(id); err == nil && !e.isOwn(did) && !slices.Contains(asked, did) {
			asked = append(asked, did)
		}
	}
	ahead := make(map[proto.DID]time.Duration)
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, did := range asked[:min(len(asked), maxExamined)] {
		group.Go(func() {
			if signed, err := signedTime(ctx, n, e.joinedAs, did); err == nil {
				mu.Lock()
				defer mu.Unlock()
				ahead[did] = time.Until(signed)
			}
		})
	}
	group.Wait()
	if ignored := n.State().ClockSkew; ignored != nil {
		if _, measured := ahead[ignored.Peer]; !measured {
			ahead[ignored.Peer] = ignored.Ahead
		}
	}
	return ahead
}

// signedTime is the time on a peer's reply to a handshake. A refusal bears one too.
func signedTime(ctx context.Context, n *node.Node, self *proto.Identity, did proto.DID) (time.Time, error) {
	const maxReply = 1 << 20
	ctx, cancel := context.WithTimeout(ctx, clockPatience)
	defer cancel()
	id, _ := did.PeerID() // It has signed or connected.
	if listed, ok := n.Roster().Peer(did); ok {
		_ = n.Host().Connect(ctx, listed.Addrs) // If it fails, so does the stream.
	}
	stream, err := n.Host().NewStream(ctx, id, proto.StreamProtocol)
	if err != nil {
		return time.Time{}, err
	}
	context.AfterFunc(ctx, func() { _ = stream.Reset() })

	hello := &proto.HandshakeMessage{FhsVersion: proto.Version, Beacon: &proto.Beacon{
		FhsVersion: proto.Version, Provider: &proto.ProviderIdentity{Id: string(self.DID()), Type: proto.ProviderType_PROVIDER_TYPE_MULTI},
	}}
	frame, _ := self.AppendFrame(nil, proto.Header{MessageID: uuid.NewString(), Dest: did, Timestamp: time.Now().UnixMilli()}, hello) // It is small and well formed.
	_, writeErr := stream.Write(frame)
	reader := bufio.NewReader(stream)
	size, sizeErr := proto.ReadFrameSize(reader, maxReply)
	body := make([]byte, size)
	_, readErr := io.ReadFull(reader, body)
	reply, err := proto.OpenEnvelope(body)
	return time.UnixMilli(reply.GetTimestamp()), errors.Join(writeErr, sizeErr, readErr, err)
}

// bootstrapClocks asks the WebSocket ports that the node is connected to. A bootstrap signs no time, but it dates its HTTP replies.
func bootstrapClocks(ctx context.Context, n *node.Node) map[proto.DID]time.Duration {
	ctx, cancel := context.WithTimeout(ctx, clockPatience)
	defer cancel()
	ahead := make(map[proto.DID]time.Duration)
	for _, conn := range n.Host().Network().Conns() {
		did, didErr := proto.DIDFromPeer(conn.RemotePeer())
		if date, err := webSocketDate(ctx, conn.RemoteMultiaddr()); didErr == nil && err == nil {
			ahead[did] = time.Until(date)
		}
	}
	return ahead
}

func webSocketDate(ctx context.Context, addr multiaddr.Multiaddr) (time.Time, error) {
	_, host, err := manet.DialArgs(addr[:min(2, len(addr))])
	text, scheme := addr.String(), "http"
	if err != nil || !strings.HasSuffix(text, "/ws") && !strings.HasSuffix(text, "/wss") {
		return time.Time{}, errors.ErrUnsupported
	}
	if strings.HasSuffix(text, "/wss") || strings.Contains(text, "/tls/") {
		scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, scheme+"://"+host, nil)
	if err != nil {
		return time.Time{}, err
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // Nothing is sent, and the date is only shown.
	response, err := transport.RoundTrip(request)
	if err != nil {
		return time.Time{}, err
	}
	defer response.Body.Close()
	return http.ParseTime(response.Header.Get("Date"))
}
