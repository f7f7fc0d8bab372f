package ollama

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/catalog"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// apiVersion is the release of Ollama whose API this is. Apps refuse a server whose version is old or not a number.
	apiVersion = "0.24.0"
	// family stands for a model's architecture, which Stars do not declare.
	family = "fhs"
)

type listedModel struct {
	Name       string    `json:"name"`
	Model      string    `json:"model"`
	ModifiedAt time.Time `json:"modified_at"`
	Size       int64     `json:"size"`
	// Digest is that of the name, since apps tell models apart by it.
	Digest  string       `json:"digest"`
	Details modelDetails `json:"details"`
	// These are only for a model that is loaded.
	ExpiresAt     time.Time `json:"expires_at,omitzero"`
	SizeVRAM      *int64    `json:"size_vram,omitempty"`
	ContextLength int32     `json:"context_length,omitempty"`
}

type modelDetails struct {
	ParentModel       string   `json:"parent_model"`
	Format            string   `json:"format"`
	Family            string   `json:"family"`
	Families          []string `json:"families"`
	ParameterSize     string   `json:"parameter_size"`
	QuantizationLevel string   `json:"quantization_level"`
}

type modelInfo struct {
	Architecture   string `json:"general.architecture"`
	Basename       string `json:"general.basename"`
	ParameterCount int64  `json:"general.parameter_count,omitempty"`
	// Apps find this key by the architecture.
	ContextLength int32 `json:"fhs.context_length,omitempty"`
}

func detailsOf(model catalog.Model) modelDetails {
	details := modelDetails{Family: family, Families: []string{family}}
	if count := float64(model.Parameters); count >= 1e9 {
		details.ParameterSize = fmt.Sprintf("%.1fB", count/1e9)
	} else if count > 0 {
		details.ParameterSize = fmt.Sprintf("%.0fM", count/1e6)
	}
	return details
}

func (a api) describe(model catalog.Model) listedModel {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(model.Name)))
	return listedModel{Name: model.Name, Model: model.Name, ModifiedAt: a.started, Digest: digest, Details: detailsOf(model)}
}

func (a api) tags(w http.ResponseWriter, _ *http.Request) error {
	models := []listedModel{}
	for _, model := range a.service.Catalog.Models() {
		models = append(models, a.describe(model))
	}
	reply.JSON(w, http.StatusOK, map[string][]listedModel{"models": models})
	return nil
}

func (a api) running(w http.ResponseWriter, _ *http.Request) error {
	const ollamasKeepAlive = 5 * time.Minute
	models := []listedModel{}
	for _, model := range a.service.Catalog.Models() {
		if model.Loaded && model.Name != catalog.Auto {
			listed := a.describe(model)
			listed.ExpiresAt, listed.SizeVRAM, listed.ContextLength = time.Now().UTC().Add(ollamasKeepAlive), new(int64), model.ContextTokens
			models = append(models, listed)
		}
	}
	reply.JSON(w, http.StatusOK, map[string][]listedModel{"models": models})
	return nil
}

func (a api) find(name string) (catalog.Model, error) {
	model, ok := a.service.Catalog.Find(cmp.Or(name, catalog.Auto))
	if !ok {
		return model, reply.NoSuchModel(name, proto.CapabilityChat, a.service.Catalog.Names(proto.CapabilityChat))
	}
	return model, nil
}

func (a api) show(w http.ResponseWriter, r *http.Request) error {
	var name string
	err := body.Read(w, r, func(fields *body.Object) {
		name = cmp.Or(fields.Get("model").Text(), fields.Get("name").Text())
		fields.Skip("verbose")
	})
	if err != nil {
		return err
	}
	model, err := a.find(name)
	if err != nil {
		return err
	}
	capabilities := []string{"embedding"}
	if model.Purpose == proto.CapabilityChat {
		capabilities = []string{"completion"}
	}
	if model.Tools {
		capabilities = append(capabilities, "tools")
	}
	if model.Images {
		capabilities = append(capabilities, "vision")
	}
	reply.JSON(w, http.StatusOK, struct {
		Modelfile    string       `json:"modelfile"`
		Parameters   string       `json:"parameters"`
		Template     string       `json:"template"`
		Details      modelDetails `json:"details"`
		ModelInfo    modelInfo    `json:"model_info"`
		Capabilities []string     `json:"capabilities"`
		ModifiedAt   time.Time    `json:"modified_at"`
	}{Details: detailsOf(model), ModelInfo: modelInfo{family, model.Name, model.Parameters, model.ContextTokens}, Capabilities: capabilities, ModifiedAt: a.started})
	return nil
}

func version(w http.ResponseWriter, _ *http.Request) error {
	reply.JSON(w, http.StatusOK, map[string]string{"version": apiVersion})
	return nil
}
