package protocol69

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/internal/backoff"
)

const (
	// Each of agentWorkers goroutines claims a few items, embeds them together and acks them.
	// While one does HTTP, another has the engine.
	agentWorkers = 4
	maxClaims    = 64
	// roundTime is how long a worker's round should take: well inside a lease.
	roundTime = 2 * time.Second
	// idlePause is short enough that the gateway does not take the agent to have gone.
	idlePause = time.Second
)

// Engine computes an Agent's vectors, as an embedsat.Satellite does.
type Engine interface {
	WaitReady(context.Context) (space.Space, error)
	Embed(context.Context, []wire.Item) (wire.Reply, error)
}

// Agent claims runHiddenEmbed work from a gateway and acks it.
//
// Our own gateway probes its agents. Any other takes vectors on trust, so the agent works for one
// only if the engine is a fat-station, or reproduces Match.
type Agent struct {
	Client *Client
	ID     string
	Engine Engine
	// Station says that the engine is a fat-station.
	Station bool
	// Match, if set, holds vectors of the gateway's database.
	Match *fleet.Choice
	Log   *slog.Logger
}

// operatorError is a fault that only the operator can mend.
type operatorError struct{ error }

var errForeign = operatorError{errors.New("this gateway is not an fhsnode and cannot check our vectors against its database: " +
	"set Config.FatStationURL, or Config.Match with vectors from that database")}

// Run works until ctx ends. It outlasts a gateway or an engine that is down.
func (a Agent) Run(ctx context.Context) error {
	a.Log = cmp.Or(a.Log, slog.New(slog.DiscardHandler))
	defer a.Client.http.CloseIdleConnections()
	for reported := ""; ; backoff.Sleep(ctx, idlePause) {
		err := a.workInOneSpace(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if _, fatal := errors.AsType[operatorError](err); fatal {
			return err
		}
		if err.Error() != reported {
			reported = err.Error()
			a.Log.Warn("the protocol69 agent is waiting", "cause", reported)
		}
	}
}

// session is a stretch of work in one space for one kind of gateway.
type session struct {
	Agent
	label space.Label
	ours  bool
	// idling is filled by the one worker that polls an empty queue.
	idling chan struct{}
	reason string
}

func (a Agent) workInOneSpace(ctx context.Context) error {
	current, err := a.Engine.WaitReady(ctx)
	if err != nil {
		return err
	}
	s := &session{Agent: a, label: current.Label(), idling: make(chan struct{}, 1)}
	if err := s.checkMatch(ctx); err != nil {
		return err
	}
	// Asking for results takes no lease that we might have to leave to lapse.
	_, s.ours, err = a.Client.page(ctx, "fhsnode-hello", 0)
	if err != nil && !isPermanent(err) {
		return err
	}
	if !s.ours && !a.Station && a.Match == nil {
		if err != nil {
			return fmt.Errorf("%w (if it is up and enabled, then %v)", err, errForeign.Error())
		}
		return errForeign
	}
	workers, ctx := errgroup.WithContext(ctx)
	for range agentWorkers {
		workers.Go(func() error { return s.runWorker(ctx) })
	}
	return workers.Wait()
}

func (s *session) checkMatch(ctx context.Context) error {
	if s.Match == nil {
		return nil
	}
	reply, err := s.embed(ctx, s.Match.Items())
	if err != nil {
		return err
	}
	if _, err := s.Match.Judge(nil, reply); err != nil {
		return operatorError{fmt.Errorf("this Satellite does not fit Config.Match: %w", err)}
	}
	return nil
}

func (s *session) embed(ctx context.Context, items []wire.Item) (wire.Reply, error) {
	reply, err := s.Engine.Embed(ctx, items)
	if err == nil && reply.Space != s.label {
		err = errors.New("the engine's space has changed")
	}
	return reply, err
}

func (s *session) runWorker(ctx context.Context) error {
	for limit := 4; ; {
		started := time.Now()
		batch, err := s.gather(ctx, limit)
		if err != nil {
			return err
		}
		if len(batch) < limit {
			started = time.Now()
		}
		if err := s.embedAndAck(ctx, batch); err != nil {
			return err
		}
		if took := time.Since(started); took > roundTime {
			limit = max(limit/2, 1)
		} else if len(batch) == limit && took < roundTime/2 {
			limit = min(2*limit, maxClaims)
		}
	}
}

// gather waits for one claim, and takes more while the gateway has them.
func (s *session) gather(ctx context.Context, limit int) (batch []*work, err error) {
	reply, err := s.awaitClaim(ctx)
	for err == nil && reply.Work != nil {
		batch = append(batch, reply.Work)
		if len(batch) == limit {
			break
		}
		reply, err = s.claim(ctx)
	}
	return batch, err
}

func (s *session) awaitClaim(ctx context.Context) (claimReply, error) {
	s.idling <- struct{}{}
	defer func() { <-s.idling }()
	for pauses := (backoff.Backoff{Min: minPoll, Max: idlePause}); ; pauses.Wait(ctx) {
		reply, err := s.claim(ctx)
		if err != nil || reply.Work != nil {
			return reply, err
		}
		if reply.Reason != s.reason && reply.Reason != "" {
			s.Log.Warn("the gateway gives this agent no work", "reason", fleet.Printable(reply.Reason))
		}
		s.reason = reply.Reason
	}
}

func (s *session) claim(ctx context.Context) (claimReply, error) {
	request := claim{AgentID: s.ID, Skills: []string{wire.Tool}, Executor: executor}
	if s.ours {
		request.Space = &s.label
	}
	reply, ours, err := send[claimReply](ctx, s.Client, claimPath, request)
	w := reply.Work
	switch {
	case err != nil:
	case ours != s.ours:
		err = errors.New("another gateway has taken this address")
	case w == nil:
	case w.WorkKind != wire.Tool:
		err = fmt.Errorf("the gateway hands out %.40q work, which this agent did not ask for", w.WorkKind)
	case w.Dim != s.label.Dim || !ours && !strings.EqualFold(path.Base(w.Model), s.label.Model):
		err = operatorError{fmt.Errorf("the gateway's work is for %.80q with %d dimensions, and this Satellite runs %s with %d: change Config.Model",
			w.Model, w.Dim, s.label.Model, s.label.Dim)}
	}
	return reply, err
}

func (s *session) embedAndAck(ctx context.Context, batch []*work) error {
	items := make([]wire.Item, len(batch))
	for i, w := range batch {
		items[i] = wire.Item{Key: w.Key, Tokens: w.Tokens}
	}
	reply, err := s.embed(ctx, items)
	if err != nil {
		return err
	}
	for i, result := range reply.Results {
		w := batch[i]
		leg := legAck{
			legIDs: w.legIDs, SchemaVersion: ackSchema, ContractID: ackContract, Certificate: w.Certificate, Executor: executor,
			ResultHash: fmt.Sprintf("sha256:%x", sha256.Sum256(result.Vector.AppendBytes(nil))), Provenance: "fhsnode:" + s.ID,
			Projection: project(w.Key, result.Vector),
		}
		if result.Err != nil {
			leg.Error = result.Err.Error()
			if !s.ours {
				s.Log.Warn("an item cannot be embedded, and its lease is left to lapse", "cause", leg.Error)
				continue
			}
		}
		answer, _, err := send[outcome](ctx, s.Client, ackPath, ack{ackKind, leg})
		if err != nil && !isPermanent(err) {
			return err
		} else if !answer.OK && answer.Status != statusOK {
			s.Log.Warn("the gateway refused an ack", "cause", cmp.Or(err, errors.New(fleet.Printable(cmp.Or(answer.Error, answer.Status)))))
		}
	}
	return nil
}
