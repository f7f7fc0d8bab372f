package main

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/internal/model"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// exitSettings is EX_CONFIG of sysexits.h. It tells a supervisor that a restart will not help,
	// which exitUsage cannot, since Go gives that status to a panic too.
	exitSettings    = 78
	exitInterrupted = 130
)

// settingsError is a failure that only a change of the node's settings can mend.
type settingsError struct{ error }

func (e settingsError) Unwrap() error { return e.error }

// blameSettings marks the error of a node that never became ready, unless its cause may pass by itself.
func blameSettings(err error) error {
	if err == nil {
		return nil
	}
	passing := []error{
		context.Canceled, model.ErrUnavailable, errLocked,
		syscall.EADDRINUSE, syscall.EADDRNOTAVAIL, syscall.ENOSPC, syscall.ENOMEM, syscall.EMFILE, syscall.EIO,
	}
	exit, exited := errors.AsType[*exec.ExitError](err)
	engineKilled := exited && !exit.Exited()
	if engineKilled || slices.ContainsFunc(passing, func(cause error) bool { return errors.Is(err, cause) }) {
		return err
	}
	return settingsError{err}
}

// noteReadiness sets a.wasReady once the node's service has started.
func (a *assembly) noteReadiness(ctx context.Context) error {
	for backoff.Sleep(ctx, 200*time.Millisecond) {
		if provider := a.node.State().Provider; provider == nil || provider.Status.Ready {
			a.wasReady = true
			break
		}
	}
	return nil
}
