package mission

import (
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

// Why a provider does not bid.
const (
	declineType       = "mission_type"
	declineCapability = "capability"
	declineModel      = "model"
	declineScope      = "scope"
	declineDeadline   = "deadline"
	declineNotReady   = "not_ready"
	declineFull       = "full"
	declineRate       = "rate"
	declineRepeated   = "repeated"
	declineMalformed  = "malformed"
)

const (
	maxMissionID    = 128
	maxCapabilities = 64
	// A bid deadline is a duration, except that one this large can only be a time.
	deadlineIsTime = 1e12
)

// stance is all that a provider's decision to bid rests on.
type stance struct {
	missionType string
	visibility  proto.Visibility
	status      Status
	full        bool
}

// decline returns why the offer gets no bid, or "" if it gets one.
func (s stance) decline(offer *proto.MissionOfferMessage, now time.Time) string {
	switch {
	case offer.MissionId == "" || len(offer.MissionId) > maxMissionID || len(offer.RequiredCapabilities) > maxCapabilities:
		return declineMalformed
	case offer.MissionType != s.missionType:
		return declineType
	case !s.status.Ready:
		return declineNotReady
	case !s.status.offersAll(offer.RequiredCapabilities):
		return declineCapability
	case !s.status.hasModel(offer.PreferredModel):
		return declineModel
	case !inScope(s.visibility, offer.Scope):
		return declineScope
	// A duration counts from arrival: the caller's clock may be two minutes from ours.
	case offer.BidDeadlineMs < 0 || (offer.BidDeadlineMs > deadlineIsTime && offer.BidDeadlineMs < now.UnixMilli()):
		return declineDeadline
	case s.full:
		return declineFull
	}
	return ""
}

// inScope follows the Navigator: each scope admits the providers of the narrower ones.
func inScope(visibility proto.Visibility, scope string) bool {
	switch scope {
	case "", "external", "public":
		return true
	case "community":
		return visibility != proto.Visibility_VISIBILITY_PUBLIC
	case "local", "network", "private":
		return visibility == proto.Visibility_VISIBILITY_PRIVATE
	}
	return false
}

func (s Status) hasTool(name string) bool {
	return slices.ContainsFunc(s.Tools, func(tool *proto.ToolDefinition) bool { return tool.Name == name })
}

func (s Status) offersAll(required []string) bool {
	for _, id := range required {
		if !s.hasTool(id) && !slices.ContainsFunc(s.Capabilities, func(c *proto.CapabilityDescriptor) bool { return c.Id == id }) {
			return false
		}
	}
	return true
}

func (s Status) hasModel(wanted string) bool {
	return anyModel(wanted) || modelFor(s.Models, wanted).GetId() != ""
}

const autoModel = "auto"

func anyModel(wanted string) bool { return wanted == "" || wanted == autoModel }

// modelFor returns the model that wanted names, or nil. One with exactly that name comes first.
func modelFor(models []*proto.ModelDescriptor, wanted string) *proto.ModelDescriptor {
	i := slices.IndexFunc(models, func(model *proto.ModelDescriptor) bool {
		return anyModel(wanted) || strings.EqualFold(model.GetId(), wanted)
	})
	if i < 0 {
		i = slices.IndexFunc(models, func(model *proto.ModelDescriptor) bool { return proto.SameModel(model.GetId(), wanted) })
	}
	if i < 0 {
		return nil
	}
	return models[i]
}
