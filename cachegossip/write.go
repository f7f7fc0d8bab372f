package cachegossip

import (
	"errors"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/tier"
	"github.com/fhsnode/fhsnode/proto"
)

// Put seals, signs, stores and announces an answer that has passed the quality gate, and returns
// its CID. Lookup finds it at once; it reaches the disk a moment later.
func (c *Cache) Put(q Question, answer Answer) (string, error) {
	key := c.key(q.Tokens)
	sealed, err := c.seal(key, q, answer)
	if err == nil {
		err = c.publish(sealed, key, entry.QueryHash(c.config.QSpec, q.Tokens))
	}
	if err != nil {
		return "", c.refuse(err)
	}
	if form, ok := q.shape(); ok {
		c.rememberShape(form, sealed.ID, key)
	}
	return sealed.ID.String(), nil
}

func (c *Cache) seal(key entry.Key, q Question, answer Answer) (*entry.Entry, error) {
	if !answer.Attestation.Pass {
		return nil, entry.ErrGateFailed
	}
	body := &pb.Body{
		QueryTokens: q.Tokens, AnswerTokens: answer.Tokens, AnswerText: answer.Text, FinishReason: answer.FinishReason,
		Reasoning: answer.Reasoning, GeneratedTokens: uint32(answer.Generated), TookMillis: uint32(answer.Took.Milliseconds()),
		GateToken: answer.Attestation.Token, GateLogit: answer.Attestation.Logit,
	}
	if q.Weights != nil {
		body.Weights = q.Weights.Fingerprint
	}
	if err := entry.CheckAnswer(body); err != nil {
		return nil, err
	}
	created := c.nextCreated()
	return entry.Seal(c.config.Identity, key, entry.Draft{
		Origin: entry.Origin{
			Mesh: c.mesh, QSpec: c.config.QSpec, Writer: c.config.Identity.DID(),
			Model: q.Model.Name, Params: q.Model.Params, Tokenizer: q.Model.Tokenizer,
		},
		Created: created, Expires: created.Add(c.config.Lifetime), Body: body,
	})
}

// nextCreated rises even on a coarse clock, so that a node's later answer always replaces its earlier one.
func (c *Cache) nextCreated() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.UnixMicro(time.Now().UnixMicro())
	if behind := c.lastCreated.Sub(now); behind >= 0 && behind < proto.MaxClockSkew {
		now = c.lastCreated.Add(time.Microsecond)
	}
	c.lastCreated = now
	return now
}

// Import stores and announces an entry that another node sealed, given the tokens of its question,
// and returns its CID. It is stored only if approve, which sees it verified and opened, returns nil.
func (c *Cache) Import(sealed []byte, tokens []uint32, approve func(Hit) error) (string, error) {
	key := c.key(tokens)
	parsed, err := c.provenEntry(sealed)
	if err != nil {
		return "", c.refuse(err)
	}
	found, err := c.open(parsed, key)
	if err != nil {
		return "", c.refuse(err)
	}
	if err := approve(found.hit(Monster196884)); err != nil {
		return "", err
	}
	if err := c.publish(parsed, key, found.queryHash); err != nil && !errors.Is(err, entry.ErrDuplicate) {
		return "", c.refuse(err)
	}
	return parsed.ID.String(), nil
}

// publish stores and announces a proven entry whose question this node knows.
func (c *Cache) publish(proven *entry.Entry, key entry.Key, queryHash string) error {
	c.relieveBacklog()
	err := c.keep(proven)
	c.mu.Lock()
	if c.index.Get(proven.ID) != nil {
		c.opened.learn(queryHash, key)
	}
	if err == nil {
		c.counts.Written++
	}
	c.mu.Unlock()
	if err == nil {
		c.announce(&pb.CachePut{Item: &pb.CachePut_Entry{Entry: proven.Raw}})
	}
	return err
}

// provenEntry reads and checks an entry from outside, the signature last because it costs the most.
func (c *Cache) provenEntry(raw []byte) (*entry.Entry, error) {
	foreign, err := entry.Parse(raw)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	err = c.screen(&foreign.Meta, time.Now())
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return foreign, foreign.Verify()
}

// screen holds the rules that apply on every way in and on every hit. The caller holds c.mu.
func (c *Cache) screen(meta *entry.Meta, now time.Time) error {
	origin := meta.Origin()
	switch _, forgotten := c.forgotten[meta.ID]; {
	case origin.Mesh != c.mesh:
		return entry.ErrOtherMesh
	case origin.QSpec != c.config.QSpec:
		return entry.ErrOtherQSpec
	case forgotten:
		return entry.ErrForgotten
	}
	if err := c.trust.Check(origin.Writer); err != nil {
		if errors.Is(err, entry.ErrUnadmitted) {
			c.hints.suggest(origin.Writer)
		}
		return err
	}
	return meta.CheckTime(now)
}

// keep merges an entry whose signature is good. It never waits for the disk.
func (c *Cache) keep(proven *entry.Entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.screen(&proven.Meta, time.Now()); err != nil {
		return err
	}
	if c.store.Backlog() >= maxBacklog {
		return entry.ErrDisk
	}
	if err := c.add(proven.Meta, tier.Usage{}); err != nil {
		return err
	}
	c.store.PutEntry(proven)
	c.markDirty()
	return nil
}

// add puts an entry in the index and clears away those that it displaces. The caller holds c.mu.
func (c *Cache) add(meta entry.Meta, usage tier.Usage) error {
	change, err := c.index.Add(meta, usage)
	for _, item := range change.Evicted {
		c.counts.Evicted++
		c.counts.HeatReleased += uint64(item.Size) * (1 + uint64(item.Usage.Hits))
	}
	for _, item := range change.Gone {
		c.clear(item)
	}
	return err
}

// remove takes an entry out of every tier. The caller holds c.mu.
func (c *Cache) remove(item *tier.Item) {
	c.index.Remove(item)
	c.clear(item)
}

func (c *Cache) clear(item *tier.Item) {
	c.opened.drop(item, len(c.index.Filed(item.Filing)) == 0)
	c.store.DeleteEntry(item.ID)
	c.markDirty()
}
