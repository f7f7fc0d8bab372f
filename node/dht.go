package node

import (
	"context"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node/internal/flood"
	"github.com/fhsnode/fhsnode/proto"
)

func (n *Node) startDHT() (err error) {
	// FHS uses IPFS's protocol id, under whose prefix the library allows no validator of ours.
	options := []dht.Option{
		dht.ProtocolPrefix("/fhs"), dht.V1ProtocolOverride("/ipfs/kad/1.0.0"), dht.DisableProviders(),
		dht.NamespacedValidator(beacon.RecordNamespace, beacon.RecordValidator{}), dht.ValueDatastore(flood.NewRecordStore()),
	}
	if n.config.serves() {
		options = append(options, dht.Mode(dht.ModeServer))
	} else {
		options = append(options, dht.Mode(dht.ModeClient), dht.DisableAutoRefresh())
	}
	n.dht, err = dht.New(flood.DHTHost(discreetHost{n.gate.DHTView(n.host), n}, &n.dropped), options...)
	return err
}

// discreetHost hides members' addresses from the DHT, which would give those of any peer that it is asked for by id.
type discreetHost struct {
	host.Host
	node *Node
}

func (h discreetHost) Peerstore() peerstore.Peerstore {
	return discreetStore{h.Host.Peerstore(), h.node}
}

type discreetStore struct {
	peerstore.Peerstore
	node *Node
}

func (s discreetStore) PeerInfo(id peer.ID) peer.AddrInfo {
	if n := s.node; n.everPrivate.Load() && id != n.host.ID() && n.dht.RoutingTable().Find(id) == "" {
		return peer.AddrInfo{ID: id}
	}
	return s.Peerstore.PeerInfo(id)
}

func (n publisher) putRecord(ctx context.Context, record *proto.DhtBeaconRecord) error {
	if n.Token() != nil && !n.gate.ServesOutsiders() {
		return nil
	}
	encoded, err := n.config.Identity.Seal(record)
	if err != nil {
		return err
	}
	return n.dht.PutValue(ctx, beacon.RecordKey(n.DID()), encoded)
}

// LookupBeacon reads a provider's record from the DHT.
func (n *Node) LookupBeacon(ctx context.Context, did proto.DID) (*proto.DhtBeaconRecord, error) {
	key := beacon.RecordKey(did)
	value, err := n.dht.GetValue(ctx, key)
	if err != nil {
		return nil, proto.Errorf(proto.DHTRecordInvalid, "the DHT has no sound record of %s: %v", did.Short(), err)
	}
	return beacon.OpenRecord(key, value, time.Now())
}
