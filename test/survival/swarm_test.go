// Package survival runs a whole swarm of real nodes through faults, on a simulated network.
package survival

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

var (
	nodes = flag.Int("nodes", 14, "the size of the swarm; the time taken grows with its square")
	only  = flag.String("fault", "", "run only the round whose name has this text")
	seed  = flag.Uint64("seed", 1, "chooses the faults and their victims")
)

const (
	backWithin = 30 * time.Second
	// An outage outlasts every lease, connection and advert.
	outage   = 70 * time.Second
	settle   = 10 * time.Second
	workTime = 4 * time.Second
	loss     = 0.03
)

// world is a swarm, and what has been done to it.
type world struct {
	*testing.T
	swarm  *nodetest.Swarm
	random *rand.Rand

	providers, callers []*nodetest.Member
	// navigators and skewedStar are played by hand, with clocks that are off.
	navigators []*nodetest.Navigator
	skewedStar *nodetest.Navigator

	missions sync.WaitGroup
	mu       sync.Mutex
	// severed holds those that lost their link in this round, and could not finish a mission.
	severed  map[proto.DID]bool
	outcomes map[string]int
}

func work(ctx context.Context) error {
	select {
	case <-time.After(workTime):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newService(number int) mission.Service {
	if number%2 == 0 {
		return missiontest.NewStar(func(ctx context.Context, request *proto.ChatRequestMessage, say func(string)) error {
			return errors.Join(missiontest.Echo(ctx, request, say), work(ctx))
		})
	}
	return missiontest.NewSatellite(func(ctx context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
		return arguments, work(ctx)
	})
}

func newWorld(t *testing.T, swarm *nodetest.Swarm, size int) *world {
	w := &world{T: t, swarm: swarm, random: rand.New(rand.NewPCG(*seed, 0)), severed: make(map[proto.DID]bool), outcomes: make(map[string]int)}
	for _, skew := range []time.Duration{-110 * time.Second, 110 * time.Second, -90 * time.Second} {
		navigator := swarm.AddNavigator()
		navigator.Skew = skew
		w.navigators = append(w.navigators, navigator)
	}
	w.navigators, w.skewedStar = w.navigators[:2], w.navigators[2]
	playStar(t, w.skewedStar, "skewed")
	bootstrap, callers := swarm.Hub.Addrs(), 1+size/12
	for number := range size - 4 - callers {
		w.providers = append(w.providers, swarm.Start(node.Config{Name: fmt.Sprint("provider ", number), Bootstrap: bootstrap, Service: newService(number)}))
	}
	for number := range callers {
		w.callers = append(w.callers, swarm.Start(node.Config{Name: fmt.Sprint("caller ", number), Bootstrap: bootstrap}))
	}
	return w
}

func (w *world) members() []*nodetest.Member {
	return slices.Concat(w.providers, w.callers, []*nodetest.Member{w.swarm.Hub})
}

func (w *world) sever(member *nodetest.Member) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.severed[member.DID()] = true
}

// judge counts a mission. Only the loss of a link excuses one that did not give its result.
func (w *world) judge(kind string, problem error, parties ...proto.DID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case problem == nil:
		w.outcomes[kind+" done"]++
	case slices.ContainsFunc(parties, func(did proto.DID) bool { return w.severed[did] }):
		w.outcomes[kind+" severed"]++
	default:
		w.outcomes[kind+" LOST"]++
		w.Errorf("%s: a %s was lost: %v", time.Now().Format(time.TimeOnly), kind, problem)
	}
}

// lastOfTheirKind returns the Satellites, or the Stars, if all of them are severed. No mission can then move to another.
func (w *world) lastOfTheirKind(satellites bool) (dids []proto.DID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for number, provider := range w.providers {
		if satellites != (number%2 == 1) {
			continue
		}
		if !w.severed[provider.DID()] {
			return nil
		}
		dids = append(dids, provider.DID())
	}
	return dids
}

// call runs a mission with a real caller, which goes to the next provider if its own fails.
func (w *world) call(caller *nodetest.Member, model string) {
	text, ctx := fmt.Sprint("mission ", w.random.Uint32()), w.Context()
	w.missions.Go(func() {
		var got string
		var err error
		if model != "" {
			var result *mission.ChatResult
			if result, err = caller.Caller().Chat(ctx, mission.Want{Model: model}, missiontest.Question(text), nil); err == nil {
				got = result.Content
			}
		} else {
			var result *mission.ToolResult
			if result, err = caller.Caller().CallTool(ctx, mission.Want{}, missiontest.Tool, proto.String(text)); err == nil {
				got = result.Value.GetStringValue()
			}
		}
		if _, typed := errors.AsType[*proto.Error](err); (err == nil && got != text) || (err != nil && !typed) {
			w.Errorf("asked %q, got %q, %v", text, got, err)
		}
		w.judge("call", err, append(w.lastOfTheirKind(model == ""), caller.DID())...)
	})
}

// navigate runs a mission by hand, to see each frame of its stream.
func (w *world) navigate(navigator *nodetest.Navigator) {
	w.missions.Go(func() {
		provider, frames := playMission(w.Context(), navigator, "a b c")
		isFinal := func(frame *proto.Envelope) bool {
			return frame.GetChatCompleted() != nil || frame.GetChatError() != nil
		}
		var problem error
		if final := slices.IndexFunc(frames, isFinal); final >= 0 && final != len(frames)-1 {
			w.Errorf("frames follow the final one: %v", frames)
		} else if final < 0 || frames[final].GetChatCompleted().GetContent() != "a b c" {
			problem = fmt.Errorf("provider %q sent %v", provider, frames)
		}
		w.judge("stream", problem, provider)
	})
}

func (w *world) startMissions() {
	for i, caller := range w.callers {
		w.call(caller, []string{missiontest.Model, ""}[i%2])
	}
	for _, navigator := range w.navigators {
		w.navigate(navigator)
	}
}

// victims returns the numbers of a busy provider of each kind, and of a tenth of the others.
func (w *world) victims() (numbers []int) {
	var busyKinds [2]bool
	for i, number := range w.random.Perm(len(w.providers)) {
		busy := w.providers[number].State().Provider.Running > 0
		if (busy && !busyKinds[number%2]) || i < len(w.providers)/10 {
			numbers, busyKinds[number%2] = append(numbers, number), busy || busyKinds[number%2]
		}
	}
	return numbers
}

func (w *world) restart(number int) {
	config := w.providers[number].Config
	config.Service = newService(number)
	w.providers[number] = w.swarm.Start(config)
	w.providers[number].Link.SetLoss(loss)
}

func (w *world) churn(crash bool) (heal func()) {
	victims := w.victims()
	var stopping sync.WaitGroup
	for _, number := range victims {
		if crash {
			w.sever(w.providers[number])
			w.providers[number].Link.Cut()
		}
		stopping.Go(w.providers[number].Stop)
	}
	return func() {
		stopping.Wait()
		for _, number := range victims {
			w.restart(number)
		}
	}
}

// partition puts the members on a side of their own, away from the hub.
func (w *world) partition(members []*nodetest.Member, side func(i int) int) (heal func()) {
	for i, member := range members {
		w.sever(member)
		member.Link.SetSide(side(i))
	}
	return func() {
		for _, member := range members {
			member.Link.SetSide(0)
		}
	}
}

func (w *world) cut() (heal func()) {
	members := []*nodetest.Member{w.callers[0]}
	for _, number := range w.victims() {
		members = append(members, w.providers[number])
	}
	return w.partition(members, func(i int) int { return 1 + i })
}

func (w *world) split() (heal func()) {
	half := slices.Concat(w.providers[:len(w.providers)/2], w.callers[:len(w.callers)/2])
	return w.partition(half, func(int) int { return 1 })
}

func (w *world) crashHub() (heal func()) {
	w.swarm.Hub.Link.Cut()
	w.swarm.Hub.Stop()
	return func() { w.swarm.Hub = w.swarm.Start(w.swarm.Hub.Config) }
}

func (w *world) calamity() (heal func()) {
	heals := []func(){w.split(), w.cut(), w.churn(true), w.crashHub()}
	return func() {
		for _, heal := range heals {
			heal()
		}
	}
}

// awaitWhole waits until every node lists every provider, and returns how long that took.
func (w *world) awaitWhole(after string) time.Duration {
	start := time.Now()
	for ; ; time.Sleep(250 * time.Millisecond) {
		var missing []string
		for _, member := range w.members() {
			for _, provider := range w.providers {
				if !member.Lists(provider) {
					missing = append(missing, member.Config.Name+" lacks "+provider.Config.Name)
				}
			}
		}
		if len(missing) == 0 {
			return time.Since(start)
		}
		if time.Since(start) >= backWithin {
			w.Errorf("%s after %s, %d adverts are missing: %q", backWithin, after, len(missing), missing[:min(len(missing), 5)])
			return backWithin
		}
	}
}

// traffic returns the bytes that one of the members sends in an idle period, and how many more it sends for work.
// Each is the median of several periods, which leaves out what the DHT sends now and then.
func traffic(members []*nodetest.Member, period time.Duration, work func()) (idle, added int64) {
	sent := func() (total int64) {
		for _, member := range members {
			total += member.Link.Sent()
		}
		return total / int64(len(members))
	}
	during := func(do func()) int64 {
		before := sent()
		do()
		time.Sleep(period)
		return sent() - before
	}
	const pairs = 5
	idles, additions := make([]int64, pairs), make([]int64, pairs)
	for i := range pairs {
		idles[i] = during(func() {})
		additions[i] = during(work) - idles[i]
	}
	slices.Sort(idles)
	slices.Sort(additions)
	return idles[pairs/2], additions[pairs/2]
}

// checkBystanders keeps every Star busy with direct missions, and checks that the Satellites and the hub,
// which have no part in them, send no more than when idle.
func (w *world) checkBystanders(period time.Duration) {
	bystanders := []*nodetest.Member{w.swarm.Hub}
	for number := 1; number < len(w.providers); number += 2 {
		bystanders = append(bystanders, w.providers[number])
	}
	missions := 3 * len(w.providers)
	idle, added := traffic(bystanders, period, func() {
		for range missions {
			w.call(w.callers[0], missiontest.Model)
		}
	})
	w.Logf("a bystander sends %d B in %s when idle; %d direct missions change that by %d B", idle, period, missions, added)
	if added > idle/10 {
		w.Error("direct missions must not add to that")
	}
}

func TestASwarmSurvives(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		w := newWorld(t, swarm, *nodes)
		t.Logf("%d nodes, seed %d: whole %s after the start", *nodes, *seed, w.awaitWhole("the start"))
		time.Sleep(settle)

		for _, member := range w.members() {
			member.Link.SetLoss(loss)
		}
		for _, fault := range []struct {
			name  string
			begin func() (heal func())
		}{
			{"clean stops", func() func() { return w.churn(false) }},
			{"crashes", func() func() { return w.churn(true) }},
			{"cut links", w.cut},
			{"a partition", w.split},
			{"the hub's crash", w.crashHub},
			{"all at once", w.calamity},
		} {
			if !strings.Contains(fault.name, *only) {
				continue
			}
			w.startMissions()
			time.Sleep(workTime / 2)
			heal := fault.begin()
			time.Sleep(outage / 2)
			w.call(w.callers[len(w.callers)-1], missiontest.Model)
			time.Sleep(outage / 2)
			heal()
			back := w.awaitWhole(fault.name)
			w.missions.Wait()
			clear(w.severed)
			t.Logf("%s: whole again after %s; so far %v", fault.name, back, w.outcomes)
			time.Sleep(settle)
		}

		for _, member := range w.members() {
			member.Link.SetLoss(0)
		}
		const period = 30 // Seconds, in which each provider advertises once.
		idle, added := traffic(w.providers, period*time.Second, func() {
			for _, navigator := range w.navigators {
				w.navigate(navigator)
			}
		})
		t.Logf("idle, a provider sends %d B/s; an auctioned mission adds %d B", idle/period, added/int64(len(w.navigators)))
		w.checkBystanders(period * time.Second)

		w.call(w.callers[0], "skewed")
		w.missions.Wait()
		for _, member := range w.members() {
			if state := member.State(); len(state.Caller.Missions) > 0 || (state.Provider != nil && len(state.Provider.Missions) > 0) {
				t.Errorf("%s still holds a mission", member.Config.Name)
			}
		}
		t.Logf("in all: %v", w.outcomes)
	})
}
