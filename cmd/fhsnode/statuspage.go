package main

import (
	"slices"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/gateway/status"
	"github.com/fhsnode/fhsnode/node"
)

// serveSummary lets other nodes' status pages show this one.
func (a *assembly) serveSummary() error {
	status.ServeSummary(a.node, a.role, a.config.Name)
	return nil
}

// advice gives the status page the doctor's words for what is wrong, and the steps that add a machine.
func (a *assembly) advice(state node.State) (problems []string, joinSteps []status.Step) {
	// The doctor leaves out a download's progress, which changes too often to be recorded.
	if provider := state.Provider; provider != nil && provider.Status.State == beacon.Loading {
		problems = append(problems, withFlagNames(provider.Status.Problem))
	}
	for _, fault := range a.condition(state).Faults {
		line := fault.Detail
		if fault.Fix != "" {
			line += ". Fix: " + fault.Fix
		}
		problems = append(problems, withFlagNames(line))
	}
	return problems, a.joinSteps(state)
}

// joinSteps says how to add a machine. The token is a secret, so the steps name the command that prints it.
func (a *assembly) joinSteps(state node.State) (steps []status.Step) {
	reachable := slices.DeleteFunc(slices.Clone(state.Addrs), doctor.IsLoopback)
	if len(a.config.Listen) > 0 && len(reachable) == 0 {
		steps = append(steps, status.Step{Text: "Start this node again without --listen, which keeps it on this machine."})
	}
	invite := "On this machine, as the user who runs this node, make a swarm. It prints a secret token."
	if state.Access.Swarm != "" {
		invite = "On any machine that has joined the swarm, print its secret token."
	}
	return append(steps,
		status.Step{Text: invite, Command: "fhsnode invite"},
		status.Step{Text: "On the new machine, join with that token.", Command: "fhsnode join TOKEN"},
		status.Step{Text: "Start a node there: a Star beside llama.cpp or Ollama, or else --type satellite.", Command: "fhsnode --type star"},
	)
}
