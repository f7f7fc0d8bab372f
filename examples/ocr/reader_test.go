//go:build unix

package main

import (
	"strings"
	"testing"
)

func TestEndlessOutputIsCutOff(t *testing.T) {
	if _, err := pipe(t.Context(), nil, "yes"); err == nil || !strings.Contains(err.Error(), "more than 16 MiB") {
		t.Errorf("got %v", err)
	}
}
