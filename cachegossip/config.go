package cachegossip

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/trust"
	"github.com/fhsnode/fhsnode/proto"
)

// The defaults of Config.
const (
	DefaultMesh       = "skymesh-global"
	DefaultQSpec      = "paris/v1"
	DefaultMaxEntries = 4096
	DefaultMaxBytes   = 64 << 20
	DefaultLifetime   = 7 * 24 * time.Hour
)

// MaxEntrySize bounds a sealed entry: a prompt's tokens with its answer.
const MaxEntrySize = entry.MaxSize

// Config sets up a Cache. Only Dir and Identity are required.
type Config struct {
	// Dir holds the store, one file for each mesh.
	Dir string
	// Identity signs this node's entries and admission records.
	Identity *proto.Identity
	// Mesh names the nodes that share answers. It is part of every sealing key.
	Mesh string
	// QSpec names the quality gate. Entries of any other are dropped.
	QSpec string
	// Trust lists the nodes whose answers and admissions count here.
	Trust []proto.DID
	// Private says that Mesh is a secret of one swarm, and that Network.Admits lets only its members in.
	// Every writer is then trusted unless it is revoked, also while it is switched off.
	Private bool
	// AnyModel lets Lookup give the answer of any model, even a smaller one or one that was not named.
	AnyModel bool
	// MaxEntries and MaxBytes cap the sealed entries.
	MaxEntries int
	MaxBytes   int64
	// Lifetime is how long this node's answers may be served, 30 days at most.
	Lifetime time.Duration
	Log      *slog.Logger
}

func (c *Config) validate() error {
	c.Mesh = cmp.Or(c.Mesh, DefaultMesh)
	c.QSpec = cmp.Or(c.QSpec, DefaultQSpec)
	c.MaxEntries = cmp.Or(c.MaxEntries, DefaultMaxEntries)
	c.MaxBytes = cmp.Or(c.MaxBytes, DefaultMaxBytes)
	c.Lifetime = cmp.Or(c.Lifetime, DefaultLifetime)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	switch {
	case c.Dir == "" || c.Identity == nil:
		return errors.New("the cache needs a folder and an identity")
	case c.Private && c.Mesh == DefaultMesh:
		return errors.New("a private cache needs a secret mesh name")
	case len(c.QSpec) > entry.MaxName:
		return fmt.Errorf("a quality spec id has at most %d bytes", entry.MaxName)
	case c.MaxEntries < 0 || c.MaxBytes < 0:
		return errors.New("the cache's capacity cannot be negative")
	case c.Lifetime < time.Second || c.Lifetime > entry.MaxLifetime:
		return fmt.Errorf("a cached answer lives between 1s and %.0fh, not %s", entry.MaxLifetime.Hours(), c.Lifetime)
	case len(c.Trust) > trust.MaxListed:
		return fmt.Errorf("the cache's trust list holds at most %d DIDs; trust one node that admits the others", trust.MaxListed)
	}
	for _, did := range c.Trust {
		if _, err := did.PublicKey(); err != nil {
			return fmt.Errorf("the cache's trust list: %w", err)
		}
	}
	return nil
}
