package openai

import (
	"net/http"
	"time"

	"github.com/fhsnode/fhsnode/gateway/internal/catalog"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

type model struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	// Anthropic's clients ask the same route, and need these.
	Type        string    `json:"type"`
	DisplayName string    `json:"display_name"`
	CreatedAt   time.Time `json:"created_at"`
	Lifecycle   string    `json:"lifecycle"`
}

type modelList struct {
	catalog catalog.Catalog
	started time.Time
}

func newModelList(models catalog.Catalog) modelList {
	return modelList{models, time.Now().UTC().Truncate(time.Second)}
}

func (l modelList) describe(name string) model {
	return model{
		ID: name, Object: "model", Created: l.started.Unix(), OwnedBy: "fhs",
		Type: "model", DisplayName: name, CreatedAt: l.started, Lifecycle: "active",
	}
}

func (l modelList) list(w http.ResponseWriter, _ *http.Request) error {
	models := []model{}
	for _, known := range l.catalog.Models() {
		models = append(models, l.describe(known.Name))
	}
	reply.JSON(w, http.StatusOK, struct {
		Object  string  `json:"object"`
		Data    []model `json:"data"`
		HasMore bool    `json:"has_more"`
	}{Object: "list", Data: models})
	return nil
}

func (l modelList) show(w http.ResponseWriter, r *http.Request) error {
	known, ok := l.catalog.Find(r.PathValue("id"))
	if !ok {
		return reply.NoSuchModel(r.PathValue("id"), proto.CapabilityChat, l.catalog.Names(proto.CapabilityChat))
	}
	reply.JSON(w, http.StatusOK, l.describe(known.Name))
	return nil
}
