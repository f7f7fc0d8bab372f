package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// The roles that keep state of their own.
const (
	roleStar      = "star"
	roleSatellite = "satellite"
	roleBootstrap = "bootstrap"
	roleGateway   = "gateway"
	roleCaller    = "caller"
)

const (
	identityFile = "identity.json"
	maxCallers   = 256
)

// usualPort gives galaxIA's ports.
func usualPort(role string) int {
	return map[string]int{roleBootstrap: 4001, roleStar: 4002, roleSatellite: 4003}[role]
}

func listeningRoles() []string { return []string{roleStar, roleSatellite, roleBootstrap} }

type stateFlags struct {
	DataDir  string `help:"Where the node keeps its state (default: fhsnode/ROLE under XDG_STATE_HOME, or ~/.local/state)." placeholder:"DIR" type:"path"`
	Identity string `help:"The key file, made if it is missing (default: identity.json in the data folder)." placeholder:"FILE" type:"path" env:"FHSNODE_IDENTITY,IDENTITY_KEY_PATH"`
}

// statePath is that of a file or folder in this user's state folder.
func statePath(name string) (string, error) {
	if home := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, "fhsnode", name), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no home folder (%w): give --data-dir", err)
	}
	return filepath.Join(home, ".local", "state", "fhsnode", name), nil
}

// roleDir is where a role keeps its state.
func roleDir(dataDir, role string) (string, error) {
	if dataDir != "" {
		return dataDir, nil
	}
	return statePath(role)
}

func (f stateFlags) identityPath(role string) (string, error) {
	if role == roleCaller && f.Identity == "" {
		return callerIdentityPath(f.DataDir, 1)
	}
	dir, err := roleDir(f.DataDir, role)
	return cmp.Or(f.Identity, filepath.Join(dir, identityFile)), err
}

func callerIdentityPath(dataDir string, number int) (string, error) {
	dir, err := roleDir(dataDir, roleCaller)
	return filepath.Join(dir, fmt.Sprintf("caller-%d.json", number)), err
}

var errLocked = errors.New("another fhsnode is using it")

// lock holds path's lock file until it is closed or the process ends.
func lock(path string) (*flock.Flock, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	held := flock.New(path + ".lock")
	if ok, err := held.TryLock(); !ok {
		return nil, cmp.Or(err, errLocked)
	}
	return held, nil
}

// leaseCallerIdentity takes the first stored identity that no other caller is using. Two callers
// cannot share one, and a new one each time would run into Atlas's limit.
func leaseCallerIdentity(dataDir string) (*proto.Identity, *flock.Flock, error) {
	for number := 1; number <= maxCallers; number++ {
		path, err := callerIdentityPath(dataDir, number)
		if err != nil {
			return nil, nil, err
		}
		held, err := lock(path)
		if errors.Is(err, errLocked) {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		identity, err := node.LoadIdentity(path)
		if err != nil {
			return nil, nil, errors.Join(err, held.Close())
		}
		return identity, held, nil
	}
	return nil, nil, fmt.Errorf("%d callers are running already", maxCallers)
}
