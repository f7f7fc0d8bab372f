package main

import (
	"errors"

	"github.com/fhsnode/fhsnode/node"
)

type homeFlags struct {
	Relay     string `help:"Carrying connections for peers behind NAT. auto: a bootstrap does, for the DIDs given to --allow. open: for whoever may join. off: neither relay nor use a relay." enum:"auto,open,off" default:"auto"`
	RelayMbit int    `help:"The most to relay for all peers together, in megabits a second." default:"100" placeholder:"N"`
	LAN       bool   `name:"lan" help:"Form a swarm with any node on the local network that has --lan too."`
	PortMap   bool   `help:"Ask the router to forward this node's port from the internet, by UPnP."`
}

func (f homeFlags) configure(a *assembly) error {
	if f.RelayMbit < 1 {
		return errors.New("--relay-mbit must be at least 1; to relay nothing, give --relay off")
	}
	modes := map[string]node.RelayMode{"auto": node.RelayAuto, "open": node.RelayOpen, "off": node.RelayOff}
	a.config.Home = node.HomeNetwork{Relay: modes[f.Relay], RelayMbit: f.RelayMbit, LAN: f.LAN, PortMap: f.PortMap}
	return nil
}
