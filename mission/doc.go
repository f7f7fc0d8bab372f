// Package mission runs FHS missions, as a provider and as a caller.
//
// A Provider serves the missions that its Service can do. A Caller keeps a queue of requests, chooses
// a provider for each, and collects the results. Between two fhsnode peers the caller opens the
// mission's stream directly. With any other peer the auction of offer, bid and assign comes first.
// Package node wires both to a swarm.
package mission
