package model

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/internal/model/internal/files"
	"github.com/fhsnode/fhsnode/internal/model/safetensors"
)

// The files of a Hugging Face model folder.
const (
	configName          = "config.json"
	tokenizerName       = "tokenizer.json"
	tokenizerConfigName = "tokenizer_config.json"
	chatTemplateName    = "chat_template.jinja"
	weightsName         = "model.safetensors"
	indexName           = "model.safetensors.index.json"
)

// Checkpoint is an open Hugging Face model folder whose tensors fit its config.
type Checkpoint struct {
	Config Config

	// fingerprint changes whenever one of the folder's model files does.
	fingerprint string
	dir         string
	raw         configFile
	shards      []*safetensors.File
	tensors     map[string]*safetensors.Tensor
}

// Open checks a folder's config and the shape of every tensor. It reads no weights.
func Open(dir string) (*Checkpoint, error) {
	c := &Checkpoint{dir: dir, tensors: map[string]*safetensors.Tensor{}}
	if err := c.open(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Checkpoint) open() (err error) {
	c.raw, c.Config, err = readConfig(c.dir)
	if err != nil {
		return err
	}
	names, err := shardNames(c.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		shard, err := safetensors.Open(filepath.Join(c.dir, name))
		if err != nil {
			return err
		}
		c.shards = append(c.shards, shard)
		for name, tensor := range shard.Tensors {
			c.tensors[plainName(name)] = tensor
		}
	}
	c.fingerprint = fingerprint(c.dir, append(names, configName, tokenizerName, tokenizerConfigName, chatTemplateName))
	return c.checkTensors()
}

func readConfig(dir string) (configFile, Config, error) {
	path := filepath.Join(dir, configName)
	var raw configFile
	if err := files.ReadJSON(path, &raw); err != nil {
		return raw, Config{}, err
	}
	config, err := raw.config()
	if err != nil {
		return raw, config, fmt.Errorf("%s: %w", path, err)
	}
	return raw, config, nil
}

func (c *Checkpoint) checkTensors() error {
	unused := maps.Clone(c.tensors)
	for _, want := range c.Config.Weights() {
		got := c.Tensor(want.Name)
		switch {
		case got == nil && want.Name == outputWeight: // only chat needs it
			continue
		case got == nil:
			return fmt.Errorf("%s: the weights lack tensor %q, which %s calls for", c.dir, want.Name, configName)
		case !slices.Equal(got.Shape, want.Shape):
			return fmt.Errorf("%s: tensor %q has shape %v, but %s calls for %v", c.dir, want.Name, got.Shape, configName, want.Shape)
		}
		if err := got.CheckFloat(); err != nil {
			return err
		}
		delete(unused, plainName(want.Name))
	}
	// A layer's tensor that we would skip means a forward pass other than ours.
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		inLayer := strings.HasPrefix(name, "layers.") || strings.HasPrefix(name, "encoder.")
		if inLayer && !strings.HasSuffix(name, "rotary_emb.inv_freq") {
			return fmt.Errorf("%s: tensor %q has no place in the model that %s describes", c.dir, unused[name].Name, configName)
		}
	}
	return nil
}

// plainName gives a tensor one name, however its model was saved: with or without a head, and
// with BERT's present names, its older ones or RoBERTa's.
func plainName(name string) string {
	for _, prefix := range []string{"model.", "bert.", "roberta."} {
		name = strings.TrimPrefix(name, prefix)
	}
	for _, other := range [][2]string{
		{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"},
		{"classifier.out_proj.", "classifier."},
	} {
		name = strings.Replace(name, other[0], other[1], 1)
	}
	return name
}

// Tensor returns the tensor with a name from Config.Weights, or nil if the model has none.
func (c *Checkpoint) Tensor(name string) *safetensors.Tensor {
	return c.tensors[plainName(name)]
}

// Close closes the weight files.
func (c *Checkpoint) Close() (err error) {
	for _, shard := range c.shards {
		err = errors.Join(err, shard.Close())
	}
	return err
}

// shardNames lists a folder's weight files.
func shardNames(dir string) ([]string, error) {
	if files.Exists(filepath.Join(dir, weightsName)) {
		return []string{weightsName}, nil
	}
	path := filepath.Join(dir, indexName)
	if !files.Exists(path) {
		return nil, fmt.Errorf("%s has neither %s nor %s: weights in other formats are not supported", dir, weightsName, indexName)
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := files.ReadJSON(path, &index); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(names) == 0 {
		return nil, fmt.Errorf("%s lists no weights: get the file again", path)
	}
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names %q, which is outside its folder", path, name)
		}
	}
	return names, nil
}

// fingerprint goes by path, size and time, since hashing the weights would slow every start.
func fingerprint(dir string, names []string) string {
	sum := sha256.New()
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(sum, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:8])
}
