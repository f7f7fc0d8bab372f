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
	// ggufHelper matches a vision projector, an importance matrix or a drafter. The words in a file's name are
	// llama.cpp's own, and in lower case only: "x-MTP-Q8_0.gguf" is a whole model with its drafter built in.
	ggufHelper = regexp.MustCompile(`(mmproj|imatrix|(mtp|eagle3|dflash|dspark)-)[^/]*$|` +
		`(?i:mmproj[^/]*$|(^|/)(mtp|eagle3?|dflash|dspark|draft)/|(q\d\w*|f16|f32)[-._](mtp|eagle3|dflash|dspark|draft)\.gguf$)`)
)

func isGGUF(name string) bool { return strings.EqualFold(filepath.Ext(name), ".gguf") }

// ggufModels picks the names that llama.cpp can be given as a model.
func ggufModels(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		part := ggufPart.FindStringSubmatch(name)
		return !isGGUF(name) || ggufHelper.MatchString(name) || part != nil && part[2] != "00001"
	})
}

// chooseGGUF picks a file by name or quantisation. It never picks one below 8 bits unasked
// when there is a choice, since that would be another vector space.
func chooseGGUF(names []string, choice string) (string, error) {
	models := ggufModels(names)
	if isGGUF(choice) && slices.Contains(names, choice) {
		return choice, nil
	}
	wanted := []string{choice}
	if choice == "" {
		wanted = []string{"Q8_0", "F16", "FP16", "BF16"}
	}
	for _, quantisation := range wanted {
		pattern := regexp.MustCompile(`(?i)(^|[-._/])` + regexp.QuoteMeta(strings.ToValidUTF8(quantisation, "?")) + `[-.]`)
		switch matches := matching(models, pattern); len(matches) {
		case 0:
		case 1:
			return matches[0], nil
		default:
			return "", fmt.Errorf("the repo has several %s files: choose one by adding :NAME, from %q", quantisation, matches)
		}
	}
	switch {
	case len(models) == 0 && slices.ContainsFunc(names, isGGUF):
		return "", errors.New("the repo's GGUF files are named as drafters, projectors or importance matrices: if one is a model, choose it by adding :NAME")
	case len(models) == 0:
		return "", fmt.Errorf("the repo has no GGUF file, nor safetensors weights with a %s", configName)
	case len(models) == 1 && choice == "":
		return models[0], nil
	}
	return "", fmt.Errorf("choose one of the repo's files by adding :NAME or :QUANTISATION: it has %q", models)
}

func matching(names []string, pattern *regexp.Regexp) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !pattern.MatchString(name) })
}

var (
	ggufProjector = regexp.MustCompile(`(?i)mmproj[^/]*\.gguf$`)
	ggufPrecision = regexp.MustCompile(`(?i)[-._](q\d\w*|b?fp?16|fp?32)\b`)
)

// chooseProjector picks the file that lets a model read images, or "" if there is none. Several files are
// taken for one projector only if their names differ in nothing but precision: a wrong one would not load.
func chooseProjector(names []string) string {
	projectors := matching(names, ggufProjector)
	if len(projectors) == 0 || slices.ContainsFunc(projectors, func(name string) bool {
		return ggufPrecision.ReplaceAllString(name, "") != ggufPrecision.ReplaceAllString(projectors[0], "")
	}) {
		return ""
	}
	// Every backend runs F16 well.
	return append(matching(projectors, regexp.MustCompile(`(?i)[-._]fp?16\b`)), projectors...)[0]
}

// fetchProjector returns the path of the repo's projector, or "" if it has none.
func fetchProjector(ctx context.Context, repo *hub.Snapshot) (string, error) {
	name, recorded := repo.Choice(hub.Projector)
	if !recorded {
		names, err := repo.List(ctx)
		if err != nil {
			names = repo.Cached() // A model that is already here must start without the hub.
		}
		name = chooseProjector(names)
		if err == nil {
			repo.SetChoice(hub.Projector, name)
		}
	}
	if name == "" {
		return "", nil
	}
	source, err := fetchGGUF(ctx, repo, name)
	return source.GGUF, err
}

func fetchGGUF(ctx context.Context, repo *hub.Snapshot, name string) (Source, error) {
	if err := repo.Fetch(ctx, name); err != nil {
		return Source{}, err
	}
	if part := ggufPart.FindStringSubmatch(name); part != nil {
		count, _ := strconv.Atoi(part[3]) // The pattern allows only five digits.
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
