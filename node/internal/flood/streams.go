package flood

import (
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
)

// BoundUnnamedStreams makes the oldest stream that has named no protocol give way when there are too many.
// The resource manager would refuse the newest, and every stream starts unnamed, so a few peers could
// keep all missions out (TestStreamsBesideMissions).
func BoundUnnamedStreams(net *swarm.Swarm, dropped *Drops) {
	var ring [1024]atomic.Pointer[network.Stream]
	var count atomic.Uint32
	negotiate := net.StreamHandler()
	net.SetStreamHandler(func(stream network.Stream) {
		place := &ring[count.Add(1)%uint32(len(ring))]
		if oldest := place.Swap(&stream); oldest != nil && (*oldest).Protocol() == "" {
			dropped.Add(dropStream)
			_ = (*oldest).Reset()
		}
		defer place.CompareAndSwap(&stream, nil)
		negotiate(stream)
	})
}
