package main

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

type reportsOnce struct{ mission.ToolService }

func (reportsOnce) Run(_ context.Context, report func(mission.Status)) error {
	report(mission.Status{Ready: true})
	return nil
}

func TestASatelliteDeclaresWhatIsKnownOrWhatItsFlagsSay(t *testing.T) {
	for _, c := range []struct {
		url   string
		flags privacyFlags
		want  mission.Status
	}{
		{"", privacyFlags{}, mission.Status{}},
		{"192.168.1.5:8080", privacyFlags{}, mission.Status{}},
		{"https://203.0.113.7", privacyFlags{}, mission.Status{RetentionUnknown: true}},
		{"https://203.0.113.7", privacyFlags{"session", true, "Rented"},
			mission.Status{Retention: proto.RetentionPolicy_RETENTION_SESSION, TrainingUse: true, Description: "Rented"}},
	} {
		a := &assembly{role: roleSatellite}
		a.config.Service = reportsOnce{}
		c.flags.declare(t.Context(), a, c.url)
		var got mission.Status
		_ = a.config.Service.Run(t.Context(), func(status mission.Status) { got = status })
		if !got.Ready || got.Retention != c.want.Retention || got.RetentionUnknown != c.want.RetentionUnknown ||
			got.TrainingUse != c.want.TrainingUse || got.Description != c.want.Description {
			t.Errorf("%s with %+v: %+v", c.url, c.flags, got)
		}
	}
}

func TestAFatStationOnTheInternetIsNotDeclaredToKeepNothing(t *testing.T) {
	for url, want := range map[string]bool{"https://203.0.113.7": true, "http://127.0.0.1:8000": false} {
		settings := runCmd{Type: roleSatellite, Satellite: satelliteFlags{FatStationURL: url}}
		a := &assembly{role: roleSatellite, console: newConsole(t.Context(), false, 0)}
		if err := settings.provide(t.Context(), a); err != nil { // The service is not run, so nothing is dialled.
			t.Fatal(err)
		}
		if got := a.config.Service.(declaredTools).declaration.engineOnInternet; got != want {
			t.Errorf("%s is on the internet: got %t", url, got)
		}
	}
}

func TestAStarWithACacheCannotDeclareThatItKeepsNothing(t *testing.T) {
	// The store cannot be opened in a file, but that of a swarm joined later might be.
	settings := runCmd{Type: roleStar, Privacy: privacyFlags{Retention: "none"}, Cache: cacheFlags{Cache: true, CacheEntries: 1, CacheMiB: 1, CacheLifetime: time.Hour}}
	a := &assembly{role: roleStar, dataDir: t.TempDir(), console: newConsole(t.Context(), false, 0)}
	a.config.Identity = proto.NewIdentity()
	if err := os.WriteFile(cacheDir(a.dataDir), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := settings.provide(t.Context(), a); err == nil || !strings.Contains(err.Error(), "--retention") {
		t.Errorf("got %v", err)
	}
}
