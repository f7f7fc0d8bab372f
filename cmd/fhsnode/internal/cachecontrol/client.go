package cachecontrol

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
)

// ErrNotRunning means that no node is listening for the cache in that folder.
var ErrNotRunning = errors.New("no node is running with the cache on")

// Send has the node whose cache is in dir carry out a command.
func Send(ctx context.Context, dir string, command Command, argument string) (Reply, error) {
	short, _ := os.Readlink(socketPath(dir)) // Only a path that is too long for a socket is a link.
	conn, err := new(net.Dialer).DialContext(ctx, "unix", cmp.Or(short, socketPath(dir)))
	if errors.Is(err, fs.ErrPermission) {
		return Reply{}, fmt.Errorf("the cache in %s belongs to another user; run the command as that user", dir)
	} else if err != nil {
		return Reply{}, ErrNotRunning
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var reply Reply
	err = cmp.Or(json.NewEncoder(conn).Encode(request{command, argument}), json.NewDecoder(conn).Decode(&reply))
	switch {
	case err != nil:
		return Reply{}, fmt.Errorf("the node did not answer: %w", err)
	case reply.Error != "":
		return Reply{}, errors.New(reply.Error)
	}
	return reply, nil
}
