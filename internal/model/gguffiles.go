package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fhsnode/fhsnode/internal/model/hub"
)

var (
	// ggufSuffix is what a file's or repo's name says about its packaging, not about the model.
	ggufSuffix = regexp.MustCompile(`(([-._](i?q\d\w*|bf16|fp?16|fp?32))?(-\d{5}-of-\d{5})?\.gguf|[-_]gguf)$`)
	ggufPart   = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})\.gguf$`)
)

// ggufModels picks the names that llama.cpp can be given as a model.
func ggufModels(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		part := ggufPart.FindStringSubmatch(name)
		return !strings.EqualFold(filepath.Ext(name), ".gguf") || strings.Contains(name, "mmproj") || part != nil && part[2] != "00001"
	})
}

// chooseGGUF picks a file by name or quantisation. It never picks one below 8 bits unasked
// when there is a choice, since that would be another vector space.
func chooseGGUF(names []string, choice string) (string, error) {
	models := ggufModels(names)
	if slices.Contains(models, choice) {
		return choice, nil
	}
	wanted := []string{choice}
	if choice == "" {
		wanted = []string{"Q8_0", "F16", "FP16", "BF16"}
	}
	for _, quantisation := range wanted {
		pattern := regexp.MustCompile(`(?i)(^|[-._/])` + regexp.QuoteMeta(strings.ToValidUTF8(quantisation, "?")) + `[-.]`)
		if i := slices.IndexFunc(models, pattern.MatchString); i >= 0 {
			return models[i], nil
		}
	}
	switch {
	case len(models) == 0:
		return "", fmt.Errorf("the repo has no GGUF file, nor safetensors weights with a %s", configName)
	case len(models) == 1 && choice == "":
		return models[0], nil
	}
	return "", fmt.Errorf("choose one of the repo's files by adding :NAME or :QUANTISATION: it has %q", models)
}

func fetchGGUF(ctx context.Context, repo *hub.Snapshot, name string) (Source, error) {
	if err := repo.Fetch(ctx, name); err != nil {
		return Source{}, err
	}
	if part := ggufPart.FindStringSubmatch(name); part != nil {
		count, _ := strconv.Atoi(part[3]) // five digits
		for i := 2; i <= count; i++ {
			if err := repo.Fetch(ctx, fmt.Sprintf("%s-%05d-of-%s.gguf", part[1], i, part[3])); err != nil {
				return Source{}, err
			}
		}
	}
	path := filepath.Join(repo.Dir(), name)
	return Source{GGUF: path}, checkGGUF(path)
}

func checkGGUF(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var magic [4]byte
	if _, err := io.ReadFull(f, magic[:]); err != nil || string(magic[:]) != "GGUF" {
		return errors.New("this is not a GGUF file: get it again (with `git lfs pull` in a clone), or give a safetensors model's folder")
	}
	return nil
}
