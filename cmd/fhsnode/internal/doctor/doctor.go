// Package doctor finds out why a node or a swarm does not work, and names the fix.
//
// It looks at a running node only as any caller would. A stopped node it starts on trial, apart from its swarm.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// Verdict is how a check came out.
type Verdict string

// Only Fail means that something does not work.
const (
	Pass Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "FAIL"
	Skip Verdict = "skip"
)

const (
	checkIdentity    = "identity"
	checkCertificate = "certificate"
	checkBootstrap   = "bootstrap"
	checkClock       = "clock"
	checkNode        = "node"
	checkEngine      = "engine"
	checkTools       = "tools"
	checkMission     = "mission"
	checkService     = "service"
	checkSwarm       = "swarm"
	checkServes      = "serves"
	checkPrompts     = "prompts"
	checkAddress     = "address"
)

// Finding is the result of one check. Its text may quote a peer.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

// Config says what to examine.
type Config struct {
	// Caller is how the doctor joins the swarm: its own identity, the bootstrap, certificates and chosen providers.
	Caller node.Config
	// Node is the node to examine. Without one, the swarm's providers are.
	Node *Node
	// Examined are providers that have been checked already, for when there is no Node.
	Examined []proto.DID
	// Wait is how long to listen for an advert.
	Wait   time.Duration
	Report func(Finding)
	// Progress is told of a long wait.
	Progress func(string)
}

// Node is a node on this machine.
type Node struct {
	// Config is what the node runs with. Its Service is needed only if Running is empty.
	Config node.Config
	// Running holds the addresses by which this machine reaches the node, if it is running.
	Running []string
	// Provides is false for a bootstrap node.
	Provides bool
	// Tools are those that it should offer.
	Tools []string
	// Condition is the running node's own account of itself, if it is this user's.
	Condition *Condition
}

type exam struct {
	Config
	// heard is whether the node's advert came by way of its bootstrap, and nil if the doctor could not join by that.
	heard *bool
	// joinedAs is the identity of the node that the doctor is running.
	joinedAs *proto.Identity
}

// Run reports each finding as it is made.
func Run(ctx context.Context, config Config) {
	e := &exam{Config: config}
	if !e.checkCertificates() {
		return
	}
	if e.Node == nil {
		e.examineSwarm(ctx)
		return
	}
	condition := e.Node.Condition
	if condition == nil || len(e.Node.Running) > 0 {
		e.examineMembership(ctx)
		e.examineNode(ctx)
	}
	if condition == nil {
		return
	}
	for _, fault := range condition.Faults {
		triedAbove := slices.Contains([]string{checkEngine, checkBootstrap, checkCertificate, checkClock}, fault.Check)
		if len(e.Node.Running) == 0 || !triedAbove {
			e.Report(fault)
		}
	}
	if len(e.Node.Running) > 0 {
		e.Report(condition.judgeServing())
	}
	if condition.ServesHTTP {
		e.Report(condition.judgePrompts())
	}
}

func (e *exam) note(check string, verdict Verdict, format string, args ...any) {
	e.Report(Finding{Check: check, Verdict: verdict, Detail: fmt.Sprintf(format, args...)})
}

func (e *exam) advise(check string, verdict Verdict, detail, fix string) {
	e.Report(Finding{check, verdict, detail, fix})
}

// splitAdvice takes apart an error of package node, which reads "cause: fix".
func splitAdvice(err error) (cause, fix string) {
	text := err.Error()
	if at := strings.LastIndex(text, ": "); at >= 0 {
		return text[:at], text[at+len(": "):]
	}
	return text, "run the node with --verbose to see more"
}

func (n *Node) did() proto.DID { return n.Config.Identity.DID() }
