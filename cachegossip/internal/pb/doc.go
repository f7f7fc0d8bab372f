// Package pb holds the answer cache's protobuf messages.
package pb

//go:generate buf generate
