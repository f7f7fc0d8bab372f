// Package node puts a Go program on an FHS swarm, as a provider, a caller or both.
//
// To serve missions, give New a Service and call Run:
//
//	identity, err := node.LoadIdentity("satellite.json")
//	n, err := node.New(node.Config{Identity: identity, Bootstrap: addrs, Service: service})
//	err = n.Run(ctx)
//
// To ask the swarm, Join it and use its Caller:
//
//	n, err := node.Join(ctx, node.Config{Identity: identity, Bootstrap: addrs})
//	defer n.Close()
//	result, err := n.Caller().CallTool(ctx, mission.Want{}, "runHiddenEmbed", arguments)
//
// A Caller sends content only to providers that its user owns or has named: see Config.Providers.
// Nodes that are given one Token form a private swarm, whose members serve and trust each other.
package node
