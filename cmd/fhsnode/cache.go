package main

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/cachecontrol"
	"github.com/fhsnode/fhsnode/gateway/cacheapi"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
	"github.com/fhsnode/fhsnode/star"
)

type cacheFlags struct {
	Cache         bool          `help:"Keep answers, sealed under their questions, and share them with the mesh." env:"FHSNODE_CACHE,GLOBAL_CACHE_ENABLED"`
	Mesh          string        `help:"The nodes to share with (default: ${default}). A long random name makes a private mesh." default:"skymesh-global" placeholder:"NAME"`
	CacheTrust    []proto.DID   `help:"Serve this node's answers, and those of the nodes that it admits. Repeatable." placeholder:"DID"`
	CacheAnyModel bool          `help:"Serve the answers of smaller models too."`
	CacheEntries  int           `help:"How many answers to keep (default: ${default})." default:"4096" placeholder:"N"`
	CacheMiB      int32         `name:"cache-mib" help:"How many MiB of answers to keep (default: ${default})." default:"64" placeholder:"N"`
	CacheLifetime time.Duration `help:"How long this node's answers may be served (default: ${default})." default:"168h" placeholder:"TIME"`
}

func cacheDir(dataDir string) string { return filepath.Join(dataDir, "cache") }

func (a *assembly) cacheStats() cachegossip.Stats {
	if a.cache == nil {
		return cachegossip.Stats{}
	}
	return a.cache.Stats()
}

// open sets a.cache and adds its tag to the Beacon. A store that cannot be used costs the cache and not the node.
func (f cacheFlags) open(a *assembly) error {
	switch {
	case !f.Cache:
		if len(f.CacheTrust) > 0 || f.CacheAnyModel || cmp.Or(f.Mesh, cachegossip.DefaultMesh) != cachegossip.DefaultMesh {
			a.console.log.Warn("the cache's settings have no effect without --cache")
		}
		return nil
	case strings.TrimSpace(f.Mesh) == "": // An unset shell variable must not put private chats in the public mesh.
		return errors.New("--mesh is empty: give a name, or leave the setting out to join the public mesh")
	case f.CacheEntries < 1 || f.CacheMiB < 1 || f.CacheLifetime <= 0:
		return errors.New("--cache-entries, --cache-mib and --cache-lifetime must be above zero")
	}
	cache, err := cachegossip.Open(cachegossip.Config{
		Dir: cacheDir(a.dataDir), Identity: a.config.Identity, Mesh: f.Mesh, QSpec: star.QSpec, Trust: f.CacheTrust, AnyModel: f.CacheAnyModel,
		MaxEntries: f.CacheEntries, MaxBytes: int64(f.CacheMiB) << 20, Lifetime: f.CacheLifetime, Log: a.console.log,
	})
	if errors.Is(err, cachegossip.ErrStore) {
		a.console.log.Error("running without the answer cache", "cause", err)
		return nil
	} else if err != nil {
		return err
	}
	a.cache, a.config.Tags = cache, append(a.config.Tags, cache.Tag())
	a.closers = append(a.closers, func() error {
		if err := cache.Close(); err != nil {
			a.console.log.Warn("the cache's latest entries were not saved", "cause", err)
		}
		return nil
	})
	if f.Mesh == cachegossip.DefaultMesh {
		a.console.say("The cache is in the public mesh: whoever guesses a whole question can read its answer. For a private one, add --mesh with a long random name.")
	}
	return nil
}

// attach puts the cache on the network, and within reach of HTTP and of the cache commands.
func (cacheFlags) attach(a *assembly) error {
	a.routes.Handle(cacheapi.Prefix, cacheapi.New(a.cache))
	if a.cache == nil {
		return nil
	}
	a.users = append(a.users, func(ctx context.Context) error { return runCache(ctx, a.cache, a.node) })
	control, err := cachecontrol.Listen(cacheDir(a.dataDir))
	if err != nil {
		a.console.log.Error("the cache commands cannot reach this node", "cause", err)
		return nil
	}
	a.closers = append(a.closers, func() error { control.Close(); return nil })
	a.users = append(a.users, func(ctx context.Context) error { control.Run(ctx, a.cache); return nil })
	return nil
}

// runCache shares a cache with the nodes in n's roster that advertise its tag, until ctx ends.
func runCache(ctx context.Context, cache *cachegossip.Cache, n *node.Node) error {
	tag := cache.Tag()
	members := func() (found []peer.AddrInfo) {
		for _, other := range n.Roster().Peers() {
			if slices.Contains(other.Beacon.GetProvider().GetTags(), tag) {
				found = append(found, other.Addrs)
			}
		}
		return found
	}
	return cache.Run(ctx, cachegossip.Network{Host: n.Host(), PubSub: n.PubSub(), Peers: members})
}
