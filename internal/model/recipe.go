package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/fhsnode/fhsnode/internal/model/hub"
	"github.com/fhsnode/fhsnode/internal/model/internal/files"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// The files in which the sentence-transformers library keeps a model's recipe.
const (
	modulesName = "modules.json"
	windowName  = "sentence_bert_config.json"
	promptsName = "config_sentence_transformers.json"
)

// Kind says what a model does with its input.
type Kind string

// The kinds of model.
const (
	Decoder      Kind = "decoder"       // reads from left to right, and was trained to continue text
	Encoder      Kind = "encoder"       // gives a text's vector
	CrossEncoder Kind = "cross-encoder" // scores how well a document answers a query
)

// The ways in which an encoder's states become one vector.
const (
	PoolMean = "mean"
	PoolCLS  = "cls"
	PoolLast = "last"
)

// Recipe is how a model's authors meant it to be used. A decoder's has only a Kind.
type Recipe struct {
	Kind    Kind
	Pooling string // for an Encoder
	// Window is the length of input that the model was trained for, special tokens included.
	Window int
	// The prompts go before a query and before a document, if the model's files have any.
	QueryPrompt, DocumentPrompt string
}

// module is one stage in modules.json.
type module struct{ Type, Path string }

func (m module) is(class string) bool { return strings.HasSuffix(m.Type, "."+class) }

func (m module) configName() string { return path.Join(m.Path, configName) }

func readOptional[T any](dir, name string, into *T) error {
	if err := files.ReadJSON(filepath.Join(dir, name), into); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// ReadRecipe reads the recipe in a model's folder, and refuses one that we would not follow.
// What the files leave out is as in sentence-transformers: the mean, over all the model's positions.
func ReadRecipe(dir string) (Recipe, error) {
	_, config, err := readConfig(dir)
	if err != nil || config.Kind() == Decoder {
		return Recipe{Kind: Decoder}, err
	}
	var (
		modules []module
		limits  struct {
			Window    int     `json:"max_seq_length"`
			MaxLength float64 `json:"model_max_length"` // 1e30 if there is none
		}
		casing struct {
			Lower bool `json:"do_lower_case"`
		}
		prompts struct {
			Named   map[string]string `json:"prompts"`
			Default string            `json:"default_prompt_name"`
		}
	)
	if err := cmp.Or(
		readOptional(dir, modulesName, &modules), readOptional(dir, tokenizerConfigName, &limits), readOptional(dir, windowName, &limits),
		readOptional(dir, windowName, &casing), readOptional(dir, promptsName, &prompts),
	); err != nil {
		return Recipe{}, err
	}
	recipe := Recipe{
		Kind: config.Kind(), Window: min(config.Context, cmp.Or(limits.Window, int(min(limits.MaxLength, 1<<30)), config.Context)),
		QueryPrompt: prompts.Named["query"], DocumentPrompt: cmp.Or(prompts.Named["document"], prompts.Named["passage"], prompts.Named["corpus"]),
	}
	switch {
	case recipe.Window < 8:
		return Recipe{}, fmt.Errorf("%s: a window of %d tokens is too short: check max_seq_length in %s", dir, recipe.Window, windowName)
	case prompts.Named[prompts.Default] != "":
		return Recipe{}, unsupportedRecipe(dir, promptsName, "default_prompt_name")
	case casing.Lower && !isUncased(dir):
		return Recipe{}, unsupportedRecipe(dir, windowName, "do_lower_case with a tokenizer that keeps case")
	case recipe.Kind == Encoder:
		recipe.Pooling, err = readPooling(dir, modules, recipe.QueryPrompt+recipe.DocumentPrompt != "")
	}
	return recipe, err
}

// KindOf tells the kind of a model from the files that are already on this machine. It returns "" if they do not say.
func (s Store) KindOf(ref string) Kind {
	dir := ref
	if files.Exists(ref) {
		dir = filepath.Dir(ref)
	} else if repo, err := s.snapshot(ref); err == nil && !files.Exists(filepath.Join(ref, configName)) {
		dir = repo.Dir()
	}
	_, config, err := readConfig(dir)
	if err != nil || isGGUF(ref) {
		return ""
	}
	return config.Kind()
}

func isUncased(dir string) bool {
	definition, err := tokenizer.ReadSubwords(dir)
	return err == nil && definition.Uncased
}

func unsupportedRecipe(dir, name, what string) error {
	return fmt.Errorf("%s: %s is not supported: choose another embedding model, or serve this one with an outside engine", filepath.Join(dir, name), what)
}

// poolingFile names its mode, or in older models has a switch for each.
type poolingFile struct {
	Mode          string `json:"pooling_mode"`
	Mean          bool   `json:"pooling_mode_mean_tokens"`
	CLS           bool   `json:"pooling_mode_cls_token"`
	Last          bool   `json:"pooling_mode_lasttoken"`
	Max           bool   `json:"pooling_mode_max_tokens"`
	RootMean      bool   `json:"pooling_mode_mean_sqrt_len_tokens"`
	WeightedMean  bool   `json:"pooling_mode_weightedmean_tokens"`
	IncludePrompt *bool  `json:"include_prompt"`
}

func (f poolingFile) mode() string {
	var modes []string
	for i, chosen := range []bool{f.CLS, f.Max, f.Mean, f.RootMean, f.WeightedMean, f.Last} {
		if chosen {
			modes = append(modes, []string{"cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"}[i])
		}
	}
	return cmp.Or(f.Mode, strings.Join(modes, " and "))
}

func readPooling(dir string, modules []module, hasPrompts bool) (string, error) {
	pooling := PoolMean
	for _, m := range modules {
		if m.is("Transformer") && m.Path == "" || m.is("Normalize") {
			continue
		}
		if !m.is("Pooling") || !filepath.IsLocal(m.configName()) {
			return "", unsupportedRecipe(dir, modulesName, fmt.Sprintf("the module %q at %q", m.Type, m.Path))
		}
		var file poolingFile
		if err := files.ReadJSON(filepath.Join(dir, m.configName()), &file); err != nil {
			return "", fmt.Errorf("the model's %s calls for its pooling settings: %w", modulesName, err)
		}
		pooling = map[string]string{"mean": PoolMean, "cls": PoolCLS, "lasttoken": PoolLast}[file.mode()]
		if pooling == "" {
			return "", unsupportedRecipe(dir, m.configName(), fmt.Sprintf("the pooling %q", file.mode()))
		}
		if hasPrompts && pooling == PoolMean && file.IncludePrompt != nil && !*file.IncludePrompt {
			return "", unsupportedRecipe(dir, m.configName(), "include_prompt false")
		}
	}
	return pooling, nil
}

// fetchRecipe downloads the files of an encoder's recipe and checks it. It does not go on
// without a file that the repo may have, since a guess could give wrong vectors.
func fetchRecipe(ctx context.Context, repo *hub.Snapshot) error {
	_, config, err := readConfig(repo.Dir())
	if err != nil || config.Kind() != Encoder {
		return nil // A config that cannot be used is reported when the model is opened.
	}
	fetch := func(name string) error {
		if err := repo.Fetch(ctx, name); !errors.Is(err, hub.ErrNoFile) {
			return err
		}
		return nil
	}
	var modules []module
	if err := cmp.Or(fetch(modulesName), readOptional(repo.Dir(), modulesName, &modules)); err != nil || len(modules) == 0 {
		return err
	}
	names := []string{windowName, promptsName}
	for _, m := range modules {
		if m.is("Pooling") {
			names = append(names, m.configName())
		}
	}
	for _, name := range names {
		if err := fetch(name); err != nil {
			return err
		}
	}
	_, err = ReadRecipe(repo.Dir())
	return err
}
