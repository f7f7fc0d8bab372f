// Package exchange holds one short conversation on one given connection. A host would choose the connection itself.
package exchange

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

// Timeout bounds a whole conversation.
const Timeout = 10 * time.Second

// Talk opens a stream, agrees on the protocol, and hands the stream to talk.
func Talk[S network.MuxedStream](ctx context.Context, open func(context.Context) (S, error), id protocol.ID, talk func(S) error) error {
	ctx, cancel := context.WithTimeout(network.WithAllowLimitedConn(ctx, string(id)), Timeout)
	defer cancel()
	stream, err := open(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = stream.Reset() })
	if err := multistream.SelectProtoOrFail(id, stream); err != nil {
		return err
	}
	return talk(stream)
}

// Ask writes a question and fills in the answer, which has a fixed size.
func Ask(ctx context.Context, conn network.Conn, id protocol.ID, question, answer []byte) error {
	return Talk(ctx, conn.NewStream, id, func(stream network.Stream) error {
		_, _ = stream.Write(question) // If it fails, so does the read.
		_, err := io.ReadFull(stream, answer)
		return err
	})
}

// Handler is the other side of Ask, for a question of that size.
func Handler(size int, answer func(conn network.Conn, question []byte) []byte) network.StreamHandler {
	return func(stream network.Stream) {
		defer func() { _ = stream.Close() }()
		_ = stream.SetDeadline(time.Now().Add(Timeout))
		question := make([]byte, size)
		if _, err := io.ReadFull(stream, question); err == nil {
			_, _ = stream.Write(answer(stream.Conn(), question)) // The asker learns of a failure.
		}
	}
}

// Answered reports whether the peer responded, if only to say that it does not know the protocol.
func Answered(err error) bool {
	return err == nil || errors.Is(err, multistream.ErrNotSupported[protocol.ID]{})
}
