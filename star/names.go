package star

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/proto"
)

// maxModels keeps the Star's advert small.
const maxModels = 64

var errModelChoice = errors.New("choose among the engine's models with Config.ModelID")

// namedModel is one of the engine's models, with the name under which the Star advertises it.
type namedModel struct {
	*chat.Model
	name string
}

// chooseModels picks the models to serve. If a wanted one is missing, it returns the others with errModelChoice.
func chooseModels(models []*chat.Model, wanted []string, onInternet bool) ([]namedModel, error) {
	if len(wanted) == 1 && models[0].Sole {
		return []namedModel{{models[0], wanted[0]}}, nil
	}
	var chosen []namedModel
	var missing []string
	for _, id := range wanted {
		at := findModel(models, id, func(m *chat.Model) string { return m.ID })
		if at < 0 {
			missing = append(missing, id)
		} else if !slices.ContainsFunc(chosen, func(m namedModel) bool { return m.Model == models[at] }) {
			chosen = append(chosen, namedModel{models[at], engineName(id)})
		}
	}
	// A hosted API charges for each of its models, and an unknown engine may be a proxy for such APIs.
	if len(wanted) == 0 && (len(models) == 1 || !onInternet && models[0].Kind != chat.Generic) {
		for _, m := range models {
			if !m.Relayed && len(chosen) < maxModels {
				chosen = append(chosen, namedModel{m, publicName(m, models)})
			}
		}
	}
	if len(chosen) > 0 && len(missing) == 0 {
		return chosen, nil
	}
	var names []string
	for _, m := range models[:min(len(models), 20)] {
		names = append(names, engineName(m.ID))
	}
	if len(wanted) == 0 {
		return nil, fmt.Errorf("%w: it has %q, which may run on someone else's server and are served only when named", errModelChoice, names)
	}
	return chosen, fmt.Errorf("%w: it has %q, and not %q", errModelChoice, names, missing)
}

// findModel returns the index of the model that has exactly this name, or else of the first that the name can mean, or -1.
func findModel[M any](models []M, name string, nameOf func(M) string) int {
	at := slices.IndexFunc(models, func(m M) bool { return strings.EqualFold(engineName(nameOf(m)), engineName(name)) })
	if at < 0 {
		at = slices.IndexFunc(models, func(m M) bool { return proto.SameModel(nameOf(m), name) })
	}
	return at
}

// publicName calls a GGUF file what the Star would call it if it ran the file itself, unless that fits another of the models too.
func publicName(m *chat.Model, all []*chat.Model) string {
	key := proto.ModelKey(m.ID)
	// A router drops ".gguf" from its files' names, so there the quantisation gives a file away.
	isFile := strings.Contains(strings.ToLower(m.ID), "gguf") || m.Kind == chat.LlamaCPP && !strings.EqualFold(key, path.Base(m.ID))
	if isFile && !slices.ContainsFunc(all, func(other *chat.Model) bool { return other != m && proto.ModelKey(other.ID) == key }) {
		return key
	}
	return engineName(m.ID)
}

// engineName is the engine's own name for a model, without ":latest" and without the operator's folders.
func engineName(id string) string {
	id = strings.ReplaceAll(id, `\`, "/")
	if strings.HasSuffix(id, ".gguf") || strings.HasPrefix(id, "/") {
		id = strings.TrimSuffix(path.Base(id), ".gguf")
	}
	return strings.TrimSuffix(id, ":latest")
}
