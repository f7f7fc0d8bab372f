package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/internal/model/hub"
	"github.com/fhsnode/fhsnode/internal/model/internal/files"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// The models that are fetched at a pinned revision, and known by their ID too.
const (
	Default = "Qwen/Qwen2.5-0.5B"
	Demo    = "HuggingFaceTB/SmolLM2-135M-Instruct"
)

// ErrUnavailable marks a download that failed through the network or the hub, and may work later.
var ErrUnavailable = hub.ErrUnavailable

// Source is a model on this machine.
type Source struct {
	ID   string // short and lower-case, such as qwen2.5-0.5b
	Dir  string // a Hugging Face folder, if the model came as safetensors
	GGUF string // a GGUF file, if it came as one or was converted
	// Projector is the mmproj file that lets the GGUF model read images, if its repo or folder has one.
	Projector string
}

// hubRef is OWNER/NAME[@REVISION][:GGUF].
type hubRef struct{ repo, revision, gguf string }

func parseHubRef(ref string) hubRef {
	var r hubRef
	ref, r.gguf, _ = strings.Cut(ref, ":")
	r.repo, r.revision, _ = strings.Cut(ref, "@")
	for repo, pinned := range map[string]string{
		Default: "060db6499f32faf8b98477b0a26969ef7d8b9987",
		Demo:    "12fd25f77366fa6b3b4b768ec3050bf629380bac",
	} {
		if strings.EqualFold(r.repo, repo) || strings.EqualFold(r.repo, filepath.Base(repo)) {
			r.repo, r.revision = repo, cmp.Or(r.revision, pinned)
		}
	}
	r.revision = cmp.Or(r.revision, "main")
	return r
}

// ID gives the short name of the model that ref names, without downloading it.
// A repo, its folder in the cache and its GGUF files all have the same one.
func ID(ref string) string {
	if _, err := os.Stat(ref); err != nil {
		ref = parseHubRef(strings.TrimPrefix(ref, filepath.VolumeName(ref))).repo
	} else if abs, err := filepath.Abs(ref); err == nil {
		ref = abs
	}
	if ext := filepath.Ext(ref); ext == ".safetensors" || ext == ".json" {
		ref = filepath.Dir(ref)
	}
	if parent := filepath.Dir(ref); filepath.Base(parent) == "snapshots" {
		parts := strings.SplitN(filepath.Base(filepath.Dir(parent)), "--", 3)
		ref = parts[len(parts)-1]
	}
	return ggufSuffix.ReplaceAllString(strings.ToLower(filepath.Base(ref)), "")
}

// Resolve finds the model that ref names: a GGUF or safetensors file, a folder, or a hub repo as
// OWNER/NAME[@REVISION][:QUANTISATION]. A repo is downloaded once; after that no network is used.
func (s Store) Resolve(ctx context.Context, ref string) (Source, error) {
	source, err := s.resolve(ctx, ref)
	if err != nil {
		return Source{}, fmt.Errorf("Config.Model %s: %w", ref, err)
	}
	source.ID = ID(ref)
	return source, nil
}

func (s Store) resolve(ctx context.Context, ref string) (Source, error) {
	if info, err := os.Stat(ref); err == nil {
		return resolveLocal(ref, info.IsDir())
	}
	repo, err := s.snapshot(ref)
	if err != nil {
		return Source{}, err
	}
	source, err := resolveRepo(ctx, repo, parseHubRef(ref).gguf)
	if err == nil && source.GGUF != "" {
		source.Projector, err = fetchProjector(ctx, repo)
	}
	return source, err
}

// snapshot names the repo of a ref that is no path.
func (s Store) snapshot(ref string) (*hub.Snapshot, error) {
	remote := parseHubRef(ref)
	// A mistyped path must not be sent to the hub.
	if ext := filepath.Ext(remote.repo); !hub.IsRepo(remote.repo) || ext == ".gguf" || ext == ".safetensors" {
		return nil, fmt.Errorf("no such file, or it cannot be read: give a GGUF file, a model folder, or a hub repo such as %s", Demo)
	}
	dir, err := s.dir()
	if err != nil {
		return nil, err
	}
	client, err := hub.FromEnv(filepath.Join(dir, "commits"), s.Progress)
	if err != nil {
		return nil, err
	}
	client.Progress.Watch = s.watch
	return client.Snapshot(remote.repo, remote.revision)
}

func resolveLocal(path string, isDir bool) (Source, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Source{}, err
	}
	if ext := filepath.Ext(path); !isDir && ext != ".safetensors" && ext != ".json" {
		return Source{GGUF: path}, checkGGUF(path)
	}
	dir := path
	if !isDir {
		dir = filepath.Dir(path)
	}
	shards, err := shardNames(dir)
	switch name := filepath.Base(path); {
	case err == nil && !isDir && filepath.Ext(name) != ".json" && !slices.Contains(shards, name):
		return Source{}, fmt.Errorf("the model in its folder is %s: put this file in a folder of its own, as %s", shards[0], weightsName)
	case err == nil:
		for _, needed := range []string{configName, tokenizerName} {
			if !files.Exists(filepath.Join(dir, needed)) {
				return Source{}, fmt.Errorf("%s has no %s: put the model's %[2]s beside its weights", dir, needed)
			}
		}
		return Source{Dir: dir}, nil
	case !isDir:
		return Source{}, err
	}
	names, _ := fs.Glob(os.DirFS(dir), "*") // An unreadable folder is reported as one without weights.
	switch found := ggufModels(names); len(found) {
	case 0:
		return Source{}, err
	case 1:
		source, err := resolveLocal(filepath.Join(dir, found[0]), false)
		if projector := chooseProjector(names); projector != "" {
			source.Projector = filepath.Join(dir, projector)
		}
		return source, err
	default:
		return Source{}, fmt.Errorf("the folder holds several GGUF models, %q: name one", found)
	}
}

func resolveRepo(ctx context.Context, repo *hub.Snapshot, choice string) (Source, error) {
	// The default is remembered, since the cache may hold other files that were asked for by name.
	remembered, _ := repo.Choice(hub.DefaultModel)
	if ggufHelper.MatchString(remembered) {
		remembered = "" // An earlier version could choose one.
	}
	if known := cmp.Or(choice, remembered); known != "" {
		if name, err := chooseGGUF(repo.Cached(), known); err == nil {
			return fetchGGUF(ctx, repo, name)
		}
	}
	if choice == "" {
		if err := fetchFolder(ctx, repo); !errors.Is(err, errNoSafetensors) {
			return Source{Dir: repo.Dir()}, err
		}
	}
	names, err := repo.List(ctx)
	if err != nil {
		return Source{}, err
	}
	name, err := chooseGGUF(names, choice)
	if err != nil {
		return Source{}, err
	}
	source, err := fetchGGUF(ctx, repo, name)
	if err == nil && choice == "" {
		repo.SetChoice(hub.DefaultModel, name)
	}
	return source, err
}

var errNoSafetensors = errors.New("the repo has no safetensors model")

func fetchFolder(ctx context.Context, repo *hub.Snapshot) error {
	cached := repo.Cached()
	has := func(name string) bool { return slices.Contains(cached, name) }
	hasWeights := has(weightsName) || has(indexName)
	if !hasWeights || !has(configName) || !has(tokenizerName) || !has(tokenizerConfigName) {
		if err := fetchDescription(ctx, repo, hasWeights); err != nil {
			return err
		}
	}
	if err := fetchRecipe(ctx, repo); err != nil {
		return err
	}
	if !has(indexName) {
		if err := repo.Fetch(ctx, weightsName); !errors.Is(err, hub.ErrNoFile) {
			return err
		}
		if err := repo.Fetch(ctx, indexName); errors.Is(err, hub.ErrNoFile) {
			return errNoSafetensors
		} else if err != nil {
			return err
		}
	}
	shards, err := shardNames(repo.Dir())
	for _, shard := range shards {
		if err := repo.Fetch(ctx, shard); err != nil {
			return err
		}
	}
	return err
}

// fetchDescription gets the small files, so that an unsupported model is refused before its weights come.
func fetchDescription(ctx context.Context, repo *hub.Snapshot, hasWeights bool) error {
	if err := repo.Fetch(ctx, configName); errors.Is(err, hub.ErrNoFile) {
		return errNoSafetensors
	} else if err != nil {
		return err
	}
	_, _, err := readConfig(repo.Dir())
	if err == nil {
		err = repo.Fetch(ctx, tokenizerName)
	}
	if err == nil && !hasWeights {
		_, err = tokenizer.Load(repo.Dir())
	}
	if err != nil {
		// Some GGUF repos carry a stub of a config.
		if names, _ := repo.List(ctx); len(ggufModels(names)) > 0 {
			return errNoSafetensors
		}
		return err
	}
	for _, optional := range []string{tokenizerConfigName, chatTemplateName} {
		if err := repo.Fetch(ctx, optional); err != nil && !errors.Is(err, hub.ErrNoFile) && !errors.Is(err, hub.ErrOffline) {
			return err
		}
	}
	return nil
}
