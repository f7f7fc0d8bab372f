package main

import "github.com/fhsnode/fhsnode/embedsat"

type satelliteFlags struct{}

// provide makes the node a Satellite that serves runHiddenEmbed.
func (satelliteFlags) provide(a *assembly, engine engineFlags) (err error) {
	a.satellite, err = embedsat.New(embedsat.Config{
		Model: engine.Model, EngineURL: engine.EngineURL, EngineKey: engine.EngineKey, Slots: engine.Slots, Progress: a.console.err, Logger: a.console.log,
	})
	a.config.Service = a.satellite
	return err
}
