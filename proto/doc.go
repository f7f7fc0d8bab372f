// Package proto is FHS on the wire: its messages, DIDs, signatures, frames, values and error codes.
//
// A signature is always checked over the bytes as they arrived, and made over the bytes that are
// sent, in the one form that TypeScript peers reproduce when they encode the message again.
package proto
