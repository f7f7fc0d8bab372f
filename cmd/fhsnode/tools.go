package main

type toolFlags struct{}

// provide adds MCP tools to a Satellite.
func (toolFlags) provide(*assembly) error { return nil }
