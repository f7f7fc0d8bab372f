package main

type homeFlags struct{}

func (homeFlags) configure(*assembly) error { return nil }
