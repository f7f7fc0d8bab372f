package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const maxTokenFile = 64 << 10

// swarmFlags say which swarm to join and whom to trust, for nodes and callers alike.
type swarmFlags struct {
	Token     tokenFlags `embed:""`
	Bootstrap []string   `help:"A node of an FHS network to join, as HOST:PORT or as the multiaddr that it prints at start. Repeatable." placeholder:"ADDR" env:"FHSNODE_BOOTSTRAP,FHS_BOOTSTRAP_ADDRS"`
	Provider  []party    `help:"Send prompts only to this provider: a DID, members, or any to use strangers. Repeatable. The default is your swarm's members, your nodes on this machine, and a --bootstrap that ends in /p2p/ID." placeholder:"WHO"`
	TLSCA     string     `name:"tls-ca" help:"A PEM file of certificates to trust for /tls/ws." placeholder:"FILE" type:"path" env:"FHSNODE_TLS_CA,NODE_EXTRA_CA_CERTS"`
}

// party is a DID, or one of the words that stand for a group.
type party proto.DID

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *party) UnmarshalText(text []byte) error {
	did := proto.DID(bytes.TrimSpace(text))
	if _, err := did.PublicKey(); err != nil && did != node.Members && did != node.Anyone {
		return fmt.Errorf("%w, nor members or any", err)
	}
	*p = party(did)
	return nil
}

func asDIDs(list []party) (dids []proto.DID) {
	for _, p := range list {
		dids = append(dids, proto.DID(p))
	}
	return dids
}

// callerConfig is that of a node that only calls.
func (f swarmFlags) callerConfig() (node.Config, error) {
	token, err := f.Token.load()
	config := node.Config{Token: token, Bootstrap: f.Bootstrap, Providers: asDIDs(f.Provider), CAFile: f.TLSCA, Local: localAddrs}
	if len(f.Bootstrap) > 0 {
		config.Local = f.Token.localMembers
	}
	return config, err
}

// tokenFlags are for a service or a container, where nobody runs fhsnode join.
type tokenFlags struct {
	SwarmToken     *string `help:"Be in this swarm instead of the saved one. The environment or the config file keeps it out of the process list." placeholder:"TOKEN"`
	SwarmTokenFile string  `help:"Take that token from a file, and follow the file's changes." placeholder:"FILE" type:"path"`
}

func (f tokenFlags) given() bool { return f.SwarmToken != nil || f.SwarmTokenFile != "" }

// load returns the token that was given, or else the saved one, or nil. A token that cannot be read
// is an error, since without it a node may be open to everyone.
func (f tokenFlags) load() (*node.Token, error) {
	switch {
	case f.SwarmToken != nil && f.SwarmTokenFile != "":
		return nil, errors.New("give --swarm-token or --swarm-token-file, not both")
	case f.SwarmToken != nil:
		return readToken("--swarm-token", strings.NewReader(*f.SwarmToken))
	case f.SwarmTokenFile != "":
		return readTokenFile(f.SwarmTokenFile)
	}
	path, err := savedSwarmPath()
	if err != nil || isOutOfReach(path) {
		return nil, nil //nolint:nilerr // A service may have no home folder, and so no saved swarm.
	}
	token, err := readTokenFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; run fhsnode join again, or fhsnode leave", err)
	}
	return token, nil
}

// isOutOfReach reports whether this user has no such file. A disk or a network mount that fails does not show that.
func isOutOfReach(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR)
}

func readTokenFile(path string) (*node.Token, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the swarm's token: %w", err)
	}
	defer file.Close()
	return readToken(path, file)
}

func readToken(source string, from io.Reader) (*node.Token, error) {
	text, err := io.ReadAll(decodeText(io.LimitReader(from, maxTokenFile)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if strings.TrimSpace(string(text)) == "" {
		return nil, fmt.Errorf("%s is empty: it needs the token that fhsnode invite prints", source)
	}
	token, err := node.ParseToken(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return token, nil
}

func savedSwarmPath() (string, error) { return statePath("swarm") }

// saveSwarm writes the token for this user alone.
func saveSwarm(token *node.Token) error {
	path, err := savedSwarmPath()
	if err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(token.Reveal()+"\n"))
}
