package main

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/cachecontrol"
	"github.com/fhsnode/fhsnode/gateway/cacheapi"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
	"github.com/fhsnode/fhsnode/star"
)

type cacheFlags struct {
	Cache         bool          `help:"Keep answers, sealed under their questions, and share them with your swarm's members, or with the mesh." env:"FHSNODE_CACHE,GLOBAL_CACHE_ENABLED"`
	Mesh          *string       `help:"Share with the nodes of this mesh instead of your swarm. With no swarm the default is the public one, skymesh-global. A long random name makes a private mesh." placeholder:"NAME"`
	CacheTrust    []proto.DID   `help:"Serve this node's answers, and those of the nodes that it admits. Repeatable." placeholder:"DID"`
	CacheAnyModel bool          `help:"Serve the answers of smaller models too."`
	CacheEntries  int           `help:"How many answers to keep (default: ${default})." default:"4096" placeholder:"N"`
	CacheMiB      int32         `name:"cache-mib" help:"How many MiB of answers to keep (default: ${default})." default:"64" placeholder:"N"`
	CacheLifetime time.Duration `help:"How long this node's answers may be served (default: ${default})." default:"168h" placeholder:"TIME"`
}

func cacheDir(dataDir string) string { return filepath.Join(dataDir, "cache") }

// memberCacheTag marks, for other members only, a node that shares the swarm's cache.
const memberCacheTag = proto.CacheTagPrefix + "members"

// openCache is the store of one mesh.
type openCache struct {
	*cachegossip.Cache
	routes http.Handler
	// swarm is the ID of the swarm whose members share it, or empty for a named mesh.
	swarm string
}

func (a *assembly) cacheStats() cachegossip.Stats {
	if cache := a.cache.Load(); cache != nil {
		return cache.Stats()
	}
	if problem := a.cacheProblem.Load(); problem != nil {
		return cachegossip.Stats{Warnings: []string{*problem}}
	}
	return cachegossip.Stats{}
}

func (f cacheFlags) validate(a *assembly) error {
	switch {
	case !f.Cache:
		if len(f.CacheTrust) > 0 || f.CacheAnyModel || f.Mesh != nil {
			a.console.log.Warn("the cache's settings have no effect without --cache")
		}
	case f.Mesh != nil && strings.TrimSpace(*f.Mesh) == "": // An unset shell variable must not put private chats in the public mesh.
		return errors.New("--mesh is empty: give a name, or leave the setting out")
	case f.CacheEntries < 1 || f.CacheMiB < 1 || f.CacheLifetime <= 0:
		return errors.New("--cache-entries, --cache-mib and --cache-lifetime must be above zero")
	}
	return nil
}

// open gives the node its first cache, and adds that cache's tag to the Beacon.
func (f cacheFlags) open(a *assembly) error {
	if !f.Cache {
		return nil
	}
	a.closers = append(a.closers, func() error { a.replaceCache(nil); return nil })
	if f.Mesh == nil {
		a.config.MemberTags = append(a.config.MemberTags, memberCacheTag)
	}
	err := f.openFor(a, a.config.Token)
	if cache := a.cache.Load(); cache != nil && cache.swarm == "" {
		a.config.Tags = append(a.config.Tags, cache.Tag())
	}
	return err
}

// openFor opens the named mesh's cache, or else that of the token's swarm, or else the public one.
// A store that cannot be used costs the cache and not the node.
func (f cacheFlags) openFor(a *assembly, token *node.Token) error {
	mesh, swarm := cachegossip.DefaultMesh, ""
	if f.Mesh != nil {
		mesh = *f.Mesh
	} else if token != nil {
		mesh, swarm = token.Derive("cache mesh"), token.ID()
	}
	cache, err := cachegossip.Open(cachegossip.Config{
		Dir: cacheDir(a.dataDir), Identity: a.config.Identity, Mesh: mesh, Private: swarm != "", QSpec: star.QSpec, Trust: f.CacheTrust, AnyModel: f.CacheAnyModel,
		MaxEntries: f.CacheEntries, MaxBytes: int64(f.CacheMiB) << 20, Lifetime: f.CacheLifetime, Log: a.console.log,
	})
	if errors.Is(err, cachegossip.ErrStore) {
		a.console.log.Error("running without the answer cache", "cause", err)
		a.cacheProblem.Store(new("it runs without the answer cache: " + err.Error()))
		return nil
	} else if err != nil {
		return err
	}
	a.replaceCache(&openCache{cache, cacheapi.New(cache), swarm})
	if mesh == cachegossip.DefaultMesh {
		a.console.say("The cache is in the public mesh: whoever guesses a whole question can read its answer. For a private one, run fhsnode invite, and give no --mesh.")
	}
	return nil
}

// replaceCache has the Star use the next cache, which may be nil, and closes the last.
func (a *assembly) replaceCache(next *openCache) {
	if a.star != nil && next != nil {
		a.star.SetCache(next.Cache, next.swarm != "")
	} else if a.star != nil {
		a.star.SetCache(nil, false)
	}
	if last := a.cache.Swap(next); last != nil {
		if err := last.Close(); err != nil {
			a.console.log.Warn("the cache's latest entries were not saved", "cause", err)
		}
	}
}

// attach puts the cache on the network, and within reach of HTTP and of the cache commands.
func (f cacheFlags) attach(a *assembly) error {
	off := cacheapi.New(nil)
	a.routes.HandleFunc(cacheapi.Prefix, func(w http.ResponseWriter, r *http.Request) {
		if cache := a.cache.Load(); cache != nil {
			cache.routes.ServeHTTP(w, r)
		} else {
			off.ServeHTTP(w, r)
		}
	})
	if f.Cache {
		a.users = append(a.users, func(ctx context.Context) error { return f.follow(ctx, a) })
	}
	return nil
}

// follow runs the cache, and moves to another when the node changes its swarm. One that leaves its
// swarm goes without, since the public mesh would be a surprise.
func (f cacheFlags) follow(ctx context.Context, a *assembly) error {
	changes := a.swarmChanges
	if f.Mesh != nil {
		changes = nil
	}
	for {
		running, stop := context.WithCancel(ctx)
		group, current := errgroup.WithContext(running)
		if cache := a.cache.Load(); cache != nil {
			group.Go(func() error { return a.runCache(current, cache) })
		}
		select {
		case <-current.Done():
		case <-changes:
		}
		stop()
		if err := group.Wait(); err != nil || ctx.Err() != nil {
			return err
		}
		a.replaceCache(nil)
		a.node.SetTags() // The node may have been in the public mesh, and must no longer say so.
		if token := a.node.Token(); token == nil {
			const problem = "the answer cache is off since the node left its swarm; join a swarm, or restart the node"
			a.console.log.Warn(problem)
			a.cacheProblem.Store(new(problem))
		} else if err := f.openFor(a, token); err != nil {
			return err
		}
	}
}

// runCache shares a cache with the nodes in the roster that advertise its tag, until ctx or the cache's swarm ends.
func (a *assembly) runCache(ctx context.Context, cache *openCache) error {
	tag, network := cache.Tag(), cachegossip.Network{Host: a.node.Host(), PubSub: a.node.PubSub()}
	if cache.swarm != "" {
		members := a.node.MemberNetwork()
		if members == nil || members.Token.ID() != cache.swarm {
			return nil
		}
		tag, network = memberCacheTag, cachegossip.Network{Host: members.Host, PubSub: members.PubSub, Admits: func(id peer.ID) bool {
			did, err := proto.DIDFromPeer(id)
			return err == nil && a.node.IsMember(did) && a.node.Token().ID() == cache.swarm
		}}
	}
	network.Peers = func() (found []peer.AddrInfo) {
		for _, other := range a.node.Roster().Peers() {
			if slices.Contains(other.Beacon.GetProvider().GetTags(), tag) {
				found = append(found, other.Addrs)
			}
		}
		return found
	}

	if stop, err := cachecontrol.Serve(cacheDir(a.dataDir), cache.Cache); err != nil {
		a.console.log.Error("the cache commands cannot reach this node", "cause", err)
	} else {
		defer stop()
	}
	return cache.Run(ctx, network)
}
