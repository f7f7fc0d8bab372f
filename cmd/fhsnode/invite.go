package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/doctor"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node"
)

const (
	// More addresses would make a token hard to paste.
	maxTokenAddrs = 8
	followWait    = 10 * time.Second
)

type inviteCmd struct {
	New     bool       `help:"Change the swarm's secret, to shut a machine out. The others must then join again." env:"-"`
	Address []string   `help:"Where a member can be reached from outside its LAN, as HOST:PORT or a multiaddr. Repeatable." placeholder:"ADDR" env:"-"`
	Token   tokenFlags `embed:""`
}

func (c *inviteCmd) Run(ctx context.Context, console *console) error {
	if c.New && c.Token.given() {
		return errors.New("--new changes the saved swarm, but the settings name a token of their own: run it without them, and put the new token there")
	}
	token, err := c.Token.load()
	if err != nil && !c.New {
		return err
	}
	var known []string
	if token != nil {
		known = token.Addrs()
	}
	if token == nil || c.New {
		token, err = node.NewToken(firstAddrs(c.Address, known)...)
		if err != nil {
			return err
		}
	}
	if !c.Token.given() {
		// The running nodes follow first, since only then do they listen where others can reach them.
		if err := adopt(ctx, console, token); err != nil {
			return err
		}
	}
	return c.print(console, token, known)
}

// print adds this machine's addresses to the token, and shows it.
func (c *inviteCmd) print(console *console, token *node.Token, known []string) error {
	addrs := firstAddrs(c.Address, known)
	if len(c.Address) == 0 {
		addrs = firstAddrs(runningAddrs(token), known, expectedAddrs())
	}
	token, err := token.WithAddrs(addrs...)
	if err == nil && !c.Token.given() {
		err = saveSwarm(token)
	}
	if err != nil {
		return err
	}
	if c.New {
		console.say("The secret has changed. The other machines keep the old swarm among themselves until they join again.")
	}
	console.say("On each of your other machines, run fhsnode join with this token. Whoever has it can use your models and read your prompts.")
	return console.print("%s\n", token.Reveal())
}

// firstAddrs joins the lists, without repeats, up to what a token holds.
func firstAddrs(lists ...[]string) (addrs []string) {
	for _, addr := range slices.Concat(lists...) {
		if len(addrs) < maxTokenAddrs && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// runningAddrs holds the best address of each of this user's nodes in the swarm, and its best one on the internet.
func runningAddrs(token *node.Token) (addrs []string) {
	for _, running := range runningNodes() {
		if running.Access.Swarm != token.ID() {
			continue
		}
		public := slices.IndexFunc(running.Addrs, isOwnPublicAddr)
		for i, addr := range running.Addrs {
			if i == 0 && !doctor.IsLoopback(addr) || i == public {
				addr, _, _ = strings.Cut(addr, "/p2p/") // A member proves itself by the secret, so its id is not needed.
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

func isOwnPublicAddr(text string) bool {
	addr, err := multiaddr.NewMultiaddr(text)
	return err == nil && !manet.IsPrivateAddr(addr) && !doctor.IsRelayed(addr)
}

// expectedAddrs are where this machine's nodes will listen once they are started.
func expectedAddrs() (addrs []string) {
	// Connecting a UDP socket sends nothing, and shows which address the default route uses.
	conn, err := net.Dial("udp4", "192.0.2.1:9")
	if err != nil {
		return nil // Members on one LAN need no address.
	}
	defer conn.Close()
	ip, _, _ := net.SplitHostPort(conn.LocalAddr().String())
	for _, role := range listeningRoles() {
		addrs = append(addrs, fmt.Sprintf("/ip4/%s/tcp/%d", ip, usualPort(role)))
	}
	return addrs
}

type joinCmd struct {
	Token string `arg:"" default:"-" help:"What fhsnode invite printed. Without it, or with -, it is read from standard input, which keeps it out of the shell's history."`
}

func (c *joinCmd) Run(ctx context.Context, console *console) error {
	token, err := c.token(ctx, console)
	if err != nil {
		return err
	}
	switch saved, _ := (tokenFlags{}).load(); { // A damaged one is replaced.
	case saved.ID() == token.ID():
		token, err = token.WithAddrs(firstAddrs(token.Addrs(), saved.Addrs())...)
		if err != nil {
			return err
		}
	case saved != nil:
		console.say("This replaces the swarm %s.", saved.ID())
	}
	if err := adopt(ctx, console, token); err != nil {
		return err
	}
	console.say("Joined the swarm %s. Start a node with fhsnode --type star or --type satellite, or try fhsnode peers.", token.ID())
	return nil
}

func (c *joinCmd) token(ctx context.Context, console *console) (*node.Token, error) {
	if c.Token != "-" {
		return readToken("the token", strings.NewReader(c.Token))
	}
	input := interruptible(ctx, os.Stdin)
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&fs.ModeCharDevice != 0 {
		console.say("Paste the token, and press Enter.")
		line, _ := bufio.NewReader(input).ReadString('\n') // What was read is judged below.
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		input = strings.NewReader(line)
	}
	return readToken("standard input", input)
}

type leaveCmd struct{}

func (*leaveCmd) Run(ctx context.Context, console *console) error {
	path, err := savedSwarmPath()
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		console.say("No swarm is saved for this user.")
		return nil
	} else if err != nil {
		return err
	}
	console.say("Left the swarm. To be sure that this machine cannot come back, run fhsnode invite --new on another member.")
	reportFollowers(ctx, console, "")
	return nil
}

// adopt makes the token that of all this user's nodes and callers.
func adopt(ctx context.Context, console *console, token *node.Token) error {
	if err := saveSwarm(token); err != nil {
		return err
	}
	reportFollowers(ctx, console, token.ID())
	return nil
}

// reportFollowers waits for the running nodes to take up the saved swarm, and names those that stay open or apart.
func reportFollowers(ctx context.Context, console *console, swarm string) {
	var nodes []runningNode
	backoff.Until(ctx, followWait, func() bool {
		nodes = runningNodes()
		return !slices.ContainsFunc(nodes, func(n runningNode) bool { return n.FollowsSaved && n.Access.Swarm != swarm })
	})
	for _, running := range nodes {
		name := fmt.Sprintf("The running %s %s", running.Role, running.DID.Short())
		switch {
		case running.Role == "":
			console.say("The running node %s is of an older fhsnode, and stays as open as it was: restart it.", running.DID.Short())
		case running.Access.Swarm != swarm && running.FollowsSaved:
			console.say("%s has not followed: see its log, or restart it.", name)
		case running.Access.Swarm != swarm:
			console.say("%s keeps the token that its own settings give it.", name)
		case running.Access.TrustsAnyone:
			console.say("%s still sends prompts to strangers, as its --provider any says.", name)
		}
		if running.Role != "" && running.ServesStrangers() {
			console.say("%s stays open. It serves %s. To close it, restart it with --allow members.", name, running.Served())
		}
	}
	if ports := portsOfOthers(ctx, nodes); len(ports) > 0 {
		command := "join TOKEN"
		if swarm == "" {
			command = "leave"
		}
		console.say("Something that this user did not start listens on port %s. A service of fhsnode follows only its own user: run sudo -u fhsnode fhsnode %s",
			strings.Join(ports, " and on port "), command)
	}
	if os.Getenv("FHSNODE_SWARM_TOKEN")+os.Getenv("FHSNODE_SWARM_TOKEN_FILE") != "" {
		console.say("The environment names a token, which comes before the saved one.")
	}
}

// portsOfOthers lists the usual ports on which something other than these nodes listens.
func portsOfOthers(ctx context.Context, nodes []runningNode) (ports []string) {
	for _, role := range listeningRoles() {
		port := strconv.Itoa(usualPort(role))
		ours := slices.ContainsFunc(nodes, func(n runningNode) bool { return strings.Contains(n.LocalAddr, "/"+port+"/") })
		if !ours && doctor.Listens(ctx, loopbackAddr(usualPort(role))) {
			ports = append(ports, port)
		}
	}
	return ports
}
