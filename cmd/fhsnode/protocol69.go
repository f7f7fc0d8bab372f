package main

type protocol69Flags struct{}

// attach adds the routes and the agent.
func (protocol69Flags) attach(*assembly) error { return nil }
