// Command satellite serves one Go function to an FHS swarm. It is a module of its own, to be copied.
//
//	go run . [BOOTSTRAP_MULTIADDR]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/node"
)

type request struct {
	Text string `json:"text"`
}

func countWords(_ context.Context, in request) (map[string]int, error) {
	return map[string]int{"words": len(strings.Fields(in.Text))}, nil
}

func main() {
	listen := flag.String("listen", "/ip4/127.0.0.1/tcp/0/ws", "the multiaddr to listen on; /ip4/0.0.0.0/tcp/4003/ws serves other machines")
	flag.Parse()
	if err := run(*listen, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(listen string, bootstrap []string) error {
	tools, err := toolbox.New(toolbox.NewTool("count_words", "Counts the words of a text.", countWords))
	if err != nil {
		return err
	}
	identity, err := node.LoadIdentity("satellite-identity.json")
	if err != nil {
		return err
	}
	n, err := node.New(node.Config{Identity: identity, Service: tools, Listen: []string{listen}, Bootstrap: bootstrap, Log: slog.Default()})
	if err != nil {
		return err
	}
	fmt.Println("Join through it with: --bootstrap", n.Addrs()[0])
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return n.Run(ctx)
}
