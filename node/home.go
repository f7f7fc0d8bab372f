package node

import "github.com/libp2p/go-libp2p"

// HomeNetwork is how a node gets through home routers.
type HomeNetwork struct{}

func (n *Node) homeOptions() []libp2p.Option {
	return []libp2p.Option{libp2p.DisableRelay()}
}
