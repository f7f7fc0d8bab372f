package main

type httpFlags struct{}

type gatewayCmd struct{}

// attach serves a.routes.
func (httpFlags) attach(*assembly) error { return nil }
