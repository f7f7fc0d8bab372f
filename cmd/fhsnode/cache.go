package main

type cacheFlags struct{}

type cacheCmd struct{}

// open sets a.cache and adds its tag to the Beacon.
func (cacheFlags) open(*assembly) error { return nil }

// attach puts the cache on the network.
func (cacheFlags) attach(*assembly) error { return nil }
