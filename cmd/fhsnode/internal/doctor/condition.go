package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// Condition is what a running node knows of itself. Judging it needs no network, so the node's own
// start-up lines and status page say the same as the doctor.
type Condition struct {
	DID      proto.DID
	Addrs    []string
	Access   node.Access
	Provides bool
	Settings Settings
	Faults   []Finding
	// ServesHTTP says that apps send prompts through the node.
	ServesHTTP bool
}

// Settings are the part of a node's Config that the doctor needs. They hold no secret.
type Settings struct {
	Bootstrap, Announce       []string
	CAFile, CertFile, KeyFile string
	ChoseProviders            bool
}

// Config returns a Config that has these settings.
func (s Settings) Config() node.Config {
	return node.Config{Bootstrap: s.Bootstrap, Announce: s.Announce, CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile}
}

// ConditionOf leaves out what changes with each mission.
func ConditionOf(state node.State, c node.Config, servesHTTP bool) Condition {
	settings := Settings{c.Bootstrap, c.Announce, c.CAFile, c.CertFile, c.KeyFile, len(c.Providers) > 0}
	return Condition{state.DID, state.Addrs, state.Access, state.Provider != nil, settings, diagnose(state), servesHTTP}
}

// diagnose names the faults that a node's state shows, each with its fix.
func diagnose(state node.State) (faults []Finding) {
	if provider := state.Provider; provider != nil {
		if provider.Status.Problem != "" {
			faults = append(faults, judgeProblem(provider.Status))
		}
		faults = append(faults, Warnings(checkService, provider.Status.Warnings)...)
	}
	for _, bootstrap := range state.Bootstraps {
		if bootstrap.Err != nil && !bootstrap.Connected {
			faults = append(faults, judgeDial(bootstrap.Err, state.Members > 0))
		}
	}
	if skew := state.ClockSkew; skew != nil {
		faults = append(faults, Finding{checkClock, Warn, DescribeSkew(skew.Peer, skew.Ahead) + ", so it is ignored", "set both clocks by NTP (timedatectl set-ntp true)"})
	}
	if state.Refused != nil && state.Members == 0 && len(state.Bootstraps) == 0 {
		cause, fix := splitAdvice(state.Refused)
		faults = append(faults, Finding{checkSwarm, Fail, strings.TrimPrefix(cause, "bootstrap "), fix})
	}
	if state.KeyInUse {
		faults = append(faults, Finding{checkIdentity, Fail, "another machine runs with this node's key", "delete the copied identity file on one of the two, and restart that node"})
	}
	return faults
}

// Warnings makes findings of what a part that still works says is wrong with it, as "cause; fix".
func Warnings(check string, texts []string) (findings []Finding) {
	for _, text := range texts {
		cause, fix, _ := strings.Cut(text, "; ")
		findings = append(findings, Finding{check, Warn, cause, cmp.Or(fix, "see the node's log")})
	}
	return findings
}

// judgeProblem takes a service's own account of why it is not ready, or of what is wrong with a part of it.
func judgeProblem(status mission.Status) Finding {
	switch {
	case isStarting(status):
		return Finding{checkEngine, Warn, "it is starting, or loading its model", "wait for it; its log shows the progress"}
	case strings.Contains(status.Problem, "MCP server"):
		return Finding{checkEngine, Fail, status.Problem, fixMCP}
	}
	return Finding{checkEngine, Fail, status.Problem, fixEngine}
}

// judgeDial takes the error of a bootstrap address, which is only a warning if another way in works.
func judgeDial(err error, joined bool) Finding {
	cause, fix := splitAdvice(err)
	finding := Finding{checkBootstrap, Fail, strings.TrimPrefix(cause, "bootstrap "), fix}
	if isCertificateFault(err) {
		finding.Check = checkCertificate
	}
	if joined {
		finding.Verdict = Warn
	}
	return finding
}

// IsLoopback reports whether only this machine can reach a multiaddr.
func IsLoopback(addr string) bool {
	return strings.HasPrefix(addr, "/ip4/127.") || strings.HasPrefix(addr, "/ip6/::1/")
}

func (c Condition) isLocalOnly() bool {
	return len(c.Settings.Bootstrap) == 0 && !slices.ContainsFunc(c.Addrs, func(addr string) bool { return !IsLoopback(addr) })
}

// ServesStrangers reports whether someone on another machine can use the node without being a member or named.
func (c Condition) ServesStrangers() bool {
	return c.Access.ServesAnyone && len(c.Addrs) > 0 && !c.isLocalOnly()
}

// Served says who can use the node.
func (c Condition) Served() string {
	switch access := c.Access; {
	case access.ServesAnyone && c.isLocalOnly():
		return "this machine alone"
	case access.ServesAnyone && len(c.Settings.Bootstrap) > 0:
		return "anyone on the network that it has joined"
	case access.ServesAnyone:
		return "anyone who can reach it"
	default:
		return c.describe(true, access.Serves)
	}
}

// Trusted says who can read the prompts that the node sends.
func (c Condition) Trusted() string {
	if c.Access.TrustsAnyone {
		return "any provider that it can reach, strangers too"
	}
	if !c.Settings.ChoseProviders {
		// The rest of those that it trusts are the local nodes.
		named := slices.DeleteFunc(slices.Clone(c.Access.Trusts), func(did proto.DID) bool {
			id, _ := did.PeerID() // It has been validated.
			return !slices.ContainsFunc(c.Settings.Bootstrap, func(addr string) bool { return strings.HasSuffix(strings.TrimSpace(addr), id.String()) })
		})
		return c.describe(true, named, "your nodes on this machine")
	}
	return c.describe(c.Access.TrustsMembers, c.Access.Trusts)
}

func (c Condition) describe(members bool, dids []proto.DID, parties ...string) string {
	if members && c.Access.Swarm != "" {
		parties = append(parties, "the members of the swarm "+c.Access.Swarm)
	}
	for _, did := range slices.Compact(slices.Sorted(slices.Values(dids))) {
		if did != c.DID && (!members || !slices.Contains(c.Access.Members, did)) {
			parties = append(parties, string(did))
		}
	}
	if len(parties) == 0 {
		return "no other node"
	}
	return "only " + strings.Join(parties, " and ")
}

// judgeServing says who can use the node's model or tools.
func (c Condition) judgeServing() Finding {
	finding := Finding{Check: checkServes, Verdict: Pass, Detail: "it can be used by " + c.Served()}
	if c.ServesStrangers() {
		finding.Verdict, finding.Fix = Warn, "if that is not what you want, run fhsnode invite, and start the node with --allow members"
	}
	return finding
}

// judgePrompts says who can read the prompts that the node sends.
func (c Condition) judgePrompts() Finding {
	finding := Finding{Check: checkPrompts, Verdict: Pass, Detail: "they can be read by " + c.Trusted()}
	if c.Access.TrustsAnyone {
		finding.Verdict, finding.Fix = Warn, "to keep them private, drop --provider any"
	}
	return finding
}
