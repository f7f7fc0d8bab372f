package openai

import (
	"net/http"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// anyModel lets any Star answer.
	anyModel = "auto"

	servesChat       = proto.CapabilityChat
	servesEmbeddings = wire.Tool
)

type model struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
}

// modelNames lists, sorted, the models of the trusted providers that have a capability.
func (a *API) modelNames(capability string) []string {
	var names []string
	for _, peer := range a.node.Roster().Peers() {
		if peer.Provides() && peer.Beacon.Offers(capability) && a.node.Caller().Trusts(peer.DID) {
			for _, descriptor := range peer.Beacon.GetModels() {
				names = append(names, descriptor.GetId())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// models puts those for chat first, since apps take the first by default.
func (a *API) models(r *http.Request) []model {
	a.awaitRoster(r.Context())
	names := a.modelNames(servesChat)
	if len(names) > 0 {
		names = append(names, anyModel)
	}
	models, listed := []model{}, map[string]bool{"": true}
	for _, name := range append(names, a.modelNames(servesEmbeddings)...) {
		if key := strings.ToLower(name); !listed[key] {
			listed[key] = true
			models = append(models, model{ID: name, Object: "model", Created: a.started.Unix(), OwnedBy: "fhs"})
		}
	}
	return models
}

func (a *API) listModels(w http.ResponseWriter, r *http.Request) error {
	reply.JSON(w, http.StatusOK, struct {
		Object string  `json:"object"`
		Data   []model `json:"data"`
	}{"list", a.models(r)})
	return nil
}

func (a *API) showModel(w http.ResponseWriter, r *http.Request) error {
	for _, model := range a.models(r) {
		if strings.EqualFold(model.ID, r.PathValue("id")) {
			reply.JSON(w, http.StatusOK, model)
			return nil
		}
	}
	return reply.NoSuchModel(r.PathValue("id"), servesChat, a.modelNames(servesChat))
}

// isUnknownChatModel is true if the swarm has Stars, and none has been seen with that model.
func (a *API) isUnknownChatModel(name string) bool {
	names := a.modelNames(servesChat)
	return name != "" && name != anyModel && len(names) > 0 && !a.bidModels.Contains(strings.ToLower(name)) &&
		!slices.ContainsFunc(names, func(known string) bool { return strings.EqualFold(known, name) })
}
