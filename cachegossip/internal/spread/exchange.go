package spread

import (
	"bufio"
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/encoding/protodelim"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
)

const (
	pageLength     = 64
	maxPageSize    = 72 << 10
	maxRequestSize = 1 << 10
	// An exchange that outlasts exchangeTimeout is taken up where it stopped.
	exchangeTimeout = time.Minute
	stepTimeout     = 15 * time.Second
)

// exchange is one repair stream, with a limit on the size of each frame and on the wait for it.
type exchange struct {
	stream network.Stream
	reader *bufio.Reader
	writer *bufio.Writer
}

// runExchange runs talk on a stream, which it then closes, or resets if talk fails or overstays.
func runExchange(ctx context.Context, stream network.Stream, talk func(*exchange) error) error {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	x := &exchange{stream: stream, reader: bufio.NewReader(stream), writer: bufio.NewWriter(stream)}
	err := talk(x)
	if err == nil {
		err = x.writer.Flush()
	}
	if err != nil {
		_ = stream.Reset()
		return err
	}
	return stream.Close()
}

func (x *exchange) send(message protobuf.Message) error {
	_ = x.stream.SetDeadline(time.Now().Add(stepTimeout)) // If the stream has no deadlines, runExchange still ends it.
	_, err := protodelim.MarshalTo(x.writer, message)
	return err
}

// receive refuses an oversized frame from its length alone.
func (x *exchange) receive(message protobuf.Message, limit int64) error {
	_ = x.stream.SetDeadline(time.Now().Add(stepTimeout))
	if err := x.writer.Flush(); err != nil {
		return err
	}
	err := protodelim.UnmarshalOptions{MaxSize: limit}.UnmarshalFrom(x.reader, message)
	if _, tooLarge := errors.AsType[*protodelim.SizeTooLargeError](err); tooLarge {
		return entry.ErrTooLarge
	}
	if errors.Is(err, protobuf.Error) {
		return entry.ErrMalformed
	}
	return err
}
