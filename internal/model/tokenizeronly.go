package model

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fhsnode/fhsnode/internal/model/internal/files"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// ResolveTokenizer returns a model's tokenizer and the dimension of its vectors, without getting its weights.
func (s Store) ResolveTokenizer(ctx context.Context, ref string) (tok *tokenizer.Tokenizer, dim int, err error) {
	var config configFile
	dir, err := s.tokenizerDir(ctx, ref)
	if err == nil {
		err = files.ReadJSON(filepath.Join(dir, configName), &config)
	}
	if err == nil && config.Hidden < 1 {
		err = fmt.Errorf("%s has no hidden_size", configName)
	}
	if err == nil {
		tok, err = tokenizer.Load(dir)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("Config.Model %s: %w", ref, err)
	}
	return tok, config.Hidden, nil
}

func (s Store) tokenizerDir(ctx context.Context, ref string) (string, error) {
	info, err := os.Stat(ref)
	switch local := err == nil; {
	case isGGUF(ref) || !local && parseHubRef(ref).gguf != "":
		return "", errors.New("a GGUF file's tokenizer cannot be read here: name the folder or repo of the safetensors model that it was made from")
	case local && info.IsDir():
		return ref, nil
	case local:
		return filepath.Dir(ref), nil
	}
	repo, err := s.snapshot(ref)
	if err != nil {
		return "", err
	}
	for _, name := range []string{configName, tokenizerName} {
		if err := repo.Fetch(ctx, name); err != nil {
			return "", err
		}
	}
	return repo.Dir(), nil
}
