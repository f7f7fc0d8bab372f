// Package mission runs FHS missions: the auction of offer, bid and assign, and the stream that follows.
//
// A Provider bids for and serves the missions that its Service can do. A Caller offers missions and
// collects their results. Package node wires both to a swarm.
package mission
