package cachegossip

import (
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/tier"
	"github.com/fhsnode/fhsnode/proto"
)

// Lookup finds the answer to a question, from a trusted writer whose model has the asker's tokenizer, is
// at least as large and, for a named model, has its name. Any fault is a miss, and nothing is written to disk.
func (c *Cache) Lookup(q Question) (Hit, bool) {
	hit, ok := c.lookup(q)
	if ok {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.counts.Served++
		c.counts.SecondsSaved += hit.Took.Seconds()
	}
	return hit, ok
}

func (c *Cache) lookup(q Question) (Hit, bool) {
	if len(q.Tokens) == 0 {
		return Hit{}, false
	}
	key := c.key(q.Tokens)
	found, from := c.findExact(key, q.Tokens, &q)
	form, hasShape := q.shape()
	if found != nil {
		if hasShape {
			c.rememberShape(form, found.entry.ID, key)
		}
		return found.hit(from), true
	}
	if !hasShape {
		return Hit{}, false
	}
	c.mu.Lock()
	alike, ok := c.opened.aeon.Get(form)
	c.mu.Unlock()
	if ok {
		found, _ = c.find(alike, &q)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if found == nil {
		c.counts.Aeon66.Misses++
		return Hit{}, false
	}
	c.counts.Aeon66.Hits++
	return found.hit(Aeon66), true
}

// LookupTokens is Lookup for an asker without a model: it takes any model's answer to exactly these tokens.
func (c *Cache) LookupTokens(tokens []uint32) (Hit, bool) {
	return c.lookupAnyModel(c.key(tokens), tokens)
}

// LookupHash is LookupTokens by QueryHash alone, for a question that this node has written or opened since it started.
func (c *Cache) LookupHash(queryHash string) (Hit, bool) {
	c.mu.Lock()
	key, _ := c.opened.keyOf(queryHash) // Nothing opens with the zero key, so an unknown hash counts as a miss.
	c.mu.Unlock()
	return c.lookupAnyModel(key, nil)
}

func (c *Cache) lookupAnyModel(key entry.Key, tokens []uint32) (Hit, bool) {
	found, from := c.findExact(key, tokens, nil)
	if found == nil {
		return Hit{}, false
	}
	return found.hit(from), true
}

func (c *Cache) key(tokens []uint32) entry.Key {
	return entry.DeriveKey(c.config.Mesh, c.config.QSpec, tokens)
}

// suits reports whether a model's answer will do for the question. Any will for a nil one.
func (c *Cache) suits(origin entry.Origin, q *Question) bool {
	switch {
	case q == nil:
		return true
	case origin.Tokenizer != q.Model.Tokenizer:
		return false
	case c.config.AnyModel:
		return true
	case (q.Named || q.Model.Params == 0) && !proto.SameModel(origin.Model, q.Model.Name):
		return false
	}
	return origin.Params >= q.Model.Params
}

// isOutdated reports whether this node wrote the entry with weights that have since been replaced.
func (c *Cache) isOutdated(found *opened, q *Question) bool {
	origin := found.entry.Origin()
	return q != nil && q.Weights != nil && origin.Writer == c.config.Identity.DID() &&
		proto.SameModel(origin.Model, q.Model.Name) && !q.Weights.wrote(found.body)
}

// findExact probes fano7 and monster196884. It compares tokens unless they are nil.
func (c *Cache) findExact(key entry.Key, tokens []uint32, q *Question) (*opened, Tier) {
	found, from := c.find(key, q)
	if found != nil && tokens != nil && !slices.Equal(found.body.GetQueryTokens(), tokens) {
		found, from = nil, ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch from {
	case Fano7:
		c.counts.Fano7.Hits++
	case Monster196884:
		c.counts.Fano7.Misses++
		c.counts.Monster196884.Hits++
	default:
		c.counts.Fano7.Misses++
		c.counts.Monster196884.Misses++
	}
	return found, from
}

// find returns the first entry in read order that may be served and opens. Disk and signature are dealt with outside the lock.
func (c *Cache) find(key entry.Key, q *Question) (*opened, Tier) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var outdated []entry.ID
	for {
		now := time.Now()
		filed := c.index.Filed(key.Filing)
		at := slices.IndexFunc(filed, func(item *tier.Item) bool {
			return c.suits(item.Origin(), q) && !slices.Contains(outdated, item.ID) && c.screen(&item.Meta, now) == nil
		})
		if at < 0 {
			return nil, ""
		}
		item := filed[at]
		if hot, ok := c.opened.fano.Get(item.ID); ok && !c.isOutdated(hot, q) {
			c.index.Hit(item, now.UnixMicro())
			return hot, Fano7
		}

		c.mu.Unlock()
		stored, readErr := c.read(&item.Meta)
		found, err := (*opened)(nil), readErr
		if err == nil {
			found, err = c.open(stored, key)
		}
		c.mu.Lock()

		switch {
		case c.index.Get(item.ID) != item: // It was revoked, forgotten or replaced meanwhile.
		case err != nil:
			c.discard(item, err, readErr != nil)
		case c.isOutdated(found, q):
			outdated = append(outdated, item.ID)
		default:
			c.index.Hit(item, now.UnixMicro())
			c.opened.learn(found.queryHash, key)
			c.opened.fano.Promote(item.ID, item, found)
			return found, Monster196884
		}
	}
}

// read takes an entry from the store and proves that it is the one that the index describes.
func (c *Cache) read(meta *entry.Meta) (*entry.Entry, error) {
	raw, err := c.store.Entry(meta.ID)
	if err != nil || raw == nil {
		return nil, entry.ErrDisk
	}
	stored, err := entry.Parse(raw)
	if err != nil {
		return nil, err
	}
	if stored.Meta != *meta {
		return nil, entry.ErrBadSignature
	}
	return stored, stored.Verify()
}

// open decrypts an entry and proves that it answers the question under which it is filed.
func (c *Cache) open(sealed *entry.Entry, key entry.Key) (*opened, error) {
	body, err := sealed.Open(key)
	if err != nil {
		return nil, err
	}
	if sealed.Filing != key.Filing || c.key(body.GetQueryTokens()) != key {
		return nil, entry.ErrUnopenable
	}
	return &opened{entry: sealed, body: body, queryHash: entry.QueryHash(c.config.QSpec, body.GetQueryTokens())}, nil
}

// discard removes an entry that proved bad. If only this node's copy is damaged, repair fetches another.
func (c *Cache) discard(item *tier.Item, cause error, damaged bool) {
	c.count(cause)
	c.remove(item)
	if damaged {
		c.generation++
	}
	c.config.Log.Warn("dropped a bad cache entry", "cid", item.ID.String(), "writer", item.Origin().Writer, "reason", cause)
}

func (c *Cache) rememberShape(form shape, id entry.ID, key entry.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if item := c.index.Get(id); item != nil {
		c.opened.aeon.Insert(form, item, key)
	}
}
