package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/fhsnode/fhsnode/internal/model/gguf"
	"github.com/fhsnode/fhsnode/internal/model/internal/files"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// converterVersion is in the folder name of each converted file. Raise it when the output changes.
const converterVersion = 2

// ResolveGGUF is Resolve for llama.cpp: a safetensors model is converted to Q8_0, once.
// The file is not pruned before ctx ends.
func (s Store) ResolveGGUF(ctx context.Context, ref string) (Source, error) {
	source, err := s.Resolve(ctx, ref)
	if err != nil {
		return Source{}, err
	}
	if source.GGUF != "" {
		if dir := filepath.Dir(source.GGUF); files.Exists(filepath.Join(dir, inUseName)) { // one of ours, given by its path
			context.AfterFunc(ctx, Store{Dir: filepath.Dir(dir)}.hold(ctx, filepath.Base(dir), func(string) {}))
			if strings.HasPrefix(filepath.Base(dir), fmt.Sprintf("gguf-v%d-", converterVersion)) {
				if err := gguf.Verify(source.GGUF); err != nil {
					return Source{}, fmt.Errorf("%s: %w: name the model that it was converted from, and it is made again", source.GGUF, err)
				}
			}
		}
		return source, nil
	}
	source.GGUF, err = s.convert(ctx, source)
	if err != nil {
		return Source{}, fmt.Errorf("Config.Model %s: %w", ref, err)
	}
	return source, nil
}

func (s Store) convert(ctx context.Context, source Source) (string, error) {
	checkpoint, err := Open(source.Dir)
	if err != nil {
		return "", err
	}
	defer checkpoint.Close()
	// llama-server calls a model by its file's name, so only the folder has the fingerprint.
	folder, release := s.Folder(ctx, checkpoint, "gguf", converterVersion)
	context.AfterFunc(ctx, release)
	return s.Derive(ctx, filepath.Join(folder, source.ID+"-q8_0.gguf"), func(f *os.File) error {
		s.sayf("Converting %s to GGUF, once", source.ID)
		return checkpoint.writeGGUF(ctx, f, source.ID)
	}, gguf.Verify, func(path string) { s.sayf("%s is damaged, and is being made again", path) })
}

func (c *Checkpoint) writeGGUF(ctx context.Context, f *os.File, name string) error {
	const mostlyQ8, quantizationVersion = 7, 2
	config, family, describe := c.Config, c.Config.Family, c.describeDecoder
	if isEncoder(family) {
		family, describe = BERT, c.describeEncoder
	}
	var m gguf.Metadata
	m.Text("general.architecture", family)
	m.Text("general.name", name)
	m.Uint("general.file_type", mostlyQ8)
	m.Uint("general.quantization_version", quantizationVersion)
	m.Uint(family+".block_count", config.Layers)
	m.Uint(family+".context_length", config.Context)
	m.Uint(family+".embedding_length", config.Hidden)
	m.Uint(family+".feed_forward_length", config.Intermediate)
	m.Uint(family+".attention.head_count", config.Heads)
	if err := describe(&m); err != nil {
		return err
	}
	var tensors []gguf.Tensor
	for _, weight := range config.Weights() {
		tensor := c.Tensor(weight.Name)
		if tensor == nil {
			return fmt.Errorf("%s: the weights lack tensor %q, which llama.cpp needs", c.dir, weight.Name)
		}
		var skipped int
		if weight.ggufName == "position_embd.weight" { // llama.cpp numbers positions from zero.
			skipped, weight.Shape[0] = config.FirstPosition, config.Context
		}
		exact := weight.ggufName == "position_embd.weight" || weight.ggufName == "token_types.weight" // llama.cpp adds their rows as they are.
		tensors = append(tensors, gguf.Tensor{Name: weight.ggufName, Shape: weight.Shape, Exact: exact, ReadRow: func(dst []float32, row int) error {
			if family == Llama && weight.rotary {
				// llama.cpp turns neighbouring values of a Llama head, where transformers turns its halves.
				inHead := row % config.HeadDim
				row += inHead%2*config.HeadDim/2 + inHead/2 - inHead
			}
			return tensor.ReadFloats(dst, (skipped+row)*len(dst))
		}})
	}
	return gguf.Write(ctx, f, &m, tensors)
}

func (c *Checkpoint) describeDecoder(m *gguf.Metadata) error {
	config, family := c.Config, c.Config.Family
	m.Uint(family+".attention.head_count_kv", config.KVHeads)
	m.Uint(family+".attention.key_length", config.HeadDim)
	m.Uint(family+".attention.value_length", config.HeadDim)
	m.Float(family+".attention.layer_norm_rms_epsilon", config.NormEps)
	m.Uint(family+".rope.dimension_count", config.HeadDim)
	m.Float(family+".rope.freq_base", config.RopeTheta)
	definition, err := tokenizer.ReadBPE(c.dir)
	if err != nil {
		return err
	}
	tokens, kinds, err := c.tokenTable(definition.Vocab, definition.Added)
	if err != nil {
		return err
	}
	settings, err := readChatSettings(c.dir)
	if err != nil {
		return err
	}
	m.Text("tokenizer.ggml.model", "gpt2")
	m.Text("tokenizer.ggml.pre", string(definition.Pipeline))
	m.Texts("tokenizer.ggml.tokens", tokens)
	m.Ints("tokenizer.ggml.token_type", kinds)
	m.Texts("tokenizer.ggml.merges", definition.Merges)
	m.Bool("tokenizer.ggml.add_bos_token", definition.AddsBOS || settings.AddBOS)
	if id, ok := specialID(definition, settings.BOS, c.raw.BOS); ok {
		m.Uint("tokenizer.ggml.bos_token_id", id)
	}
	if id, ok := specialID(definition, settings.EOS, c.raw.EOS); ok {
		m.Uint("tokenizer.ggml.eos_token_id", id)
	}
	if settings.Template != "" {
		m.Text("tokenizer.chat_template", string(settings.Template))
	}
	return nil
}

// tokenTable names every row of the embedding table, as llama.cpp requires.
func (c *Checkpoint) tokenTable(vocab map[string]int32, addedTokens []tokenizer.AddedToken) (tokens []string, kinds []int32, err error) {
	const normal, control, userDefined, unused = 1, 3, 4, 5
	tokens, kinds = make([]string, c.Config.Vocab), make([]int32, c.Config.Vocab)
	set := func(id int32, token string, kind int32) {
		if int(id) >= len(tokens) {
			err = fmt.Errorf("%s: %s has more tokens than the model's %d: the files are of different models", c.dir, tokenizerName, len(tokens))
			return
		}
		tokens[id], kinds[id] = token, kind
	}
	for token, id := range vocab {
		set(id, token, normal)
	}
	for _, added := range addedTokens {
		if added.Special {
			set(added.ID, added.Content, control)
		} else {
			set(added.ID, added.Content, userDefined)
		}
	}
	for id, kind := range kinds {
		if kind == 0 {
			tokens[id], kinds[id] = fmt.Sprintf("[PAD%d]", id), unused
		}
	}
	return tokens, kinds, err
}

// specialID finds a token by its name in tokenizer_config.json, or else by its ids in config.json.
func specialID(definition *tokenizer.BPE, name tokenName, ids json.RawMessage) (int, bool) {
	for _, added := range definition.Added {
		if added.Content == string(name) {
			return int(added.ID), true
		}
	}
	first := gjson.ParseBytes(ids)
	if first.IsArray() {
		first = first.Get("0")
	}
	id, err := strconv.Atoi(first.Raw)
	return id, err == nil
}

// chatSettings is tokenizer_config.json, which a base model may lack.
type chatSettings struct {
	BOS      tokenName    `json:"bos_token"`
	EOS      tokenName    `json:"eos_token"`
	AddBOS   bool         `json:"add_bos_token"`
	Template chatTemplate `json:"chat_template"`
}

func readChatSettings(dir string) (chatSettings, error) {
	var settings chatSettings
	if err := readOptional(dir, tokenizerConfigName, &settings); err != nil {
		return settings, err
	}
	template, err := files.ReadText(filepath.Join(dir, chatTemplateName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return settings, err
	}
	settings.Template = cmp.Or(chatTemplate(template), settings.Template)
	return settings, nil
}

// tokenName is written as a string, or as an object with the string in "content".
type tokenName string

func (t *tokenName) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var token tokenizer.AddedToken
	err := json.Unmarshal(data, &token)
	*t = tokenName(token.Content)
	return err
}

// chatTemplate is written as a string, or as a list of named templates.
type chatTemplate string

func (t *chatTemplate) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(t))
	}
	var templates []struct{ Name, Template string }
	err := json.Unmarshal(data, &templates)
	for _, named := range templates {
		if named.Name == "default" {
			*t = chatTemplate(named.Template)
		}
	}
	return err
}
