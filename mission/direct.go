package mission

import (
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/proto"
)

// A direct mission has no offer, so the provider makes here the checks that it would have made before a bid.

// A mission id is remembered until this many others have come. Only its own caller could use it again after that.
const rememberedDirectMissions = 16384

// readDirectTags notes whether the handshake is for a direct mission, and refuses one out of scope.
func (s *session) readDirectTags(tags []string) error {
	s.direct = slices.Contains(tags, proto.DirectTag)
	for _, tag := range tags {
		if scope, ok := strings.CutPrefix(tag, proto.ScopeTagPrefix); ok && s.direct && !inScope(s.provider.config.Visibility, scope) {
			return proto.Errorf(proto.Unauthorized, "this provider is not in the scope %.20q", scope)
		}
	}
	return nil
}

// admitLargeFrame decides, before it is read, whether the request may be larger than smallFrame.
func (s *session) admitLargeFrame() error {
	p, caller := s.provider, s.link.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !s.direct && p.bidTable.open.Held(caller) == 0:
		return errFrameTooLarge
	case !s.direct:
		return nil
	case !p.currentStatus().Ready:
		return errNotReady
	case p.live.Shortfall(caller, 1) > 0 || !p.queue.hasRoomFor(demand{caller: caller, direct: true}):
		return errOverloaded
	}
	return nil
}

// claimDirect uses up the id of a direct mission. It needs the provider's lock.
func (j *job) claimDirect() error {
	p, key := j.provider, missionKey{j.link.peer, j.id}
	if j.id == "" || len(j.id) > maxMissionID {
		return proto.Errorf(proto.InvalidArguments, "a mission's id must have 1 to %d bytes", maxMissionID)
	}
	if p.directIDs.Contains(key) || p.bidTable.bids.Contains(key) {
		return proto.Errorf(proto.Unauthorized, "that mission's id has been used")
	}
	p.directIDs.Add(key, struct{}{})
	if chat := j.request.GetChatRequest(); chat != nil && p.status.Ready && !p.status.offersAll(chat.Needs()) {
		return proto.Errorf(proto.UnsupportedCapability, "this Star lacks one of %s", strings.Join(chat.Needs(), ", "))
	}
	return nil
}

// loadNote tells the caller of a direct mission how busy the provider is. info is nil before the mission is admitted.
func (s *session) loadNote(d demand, info *Info) *proto.SlotNote {
	if !s.direct {
		return nil
	}
	p := s.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	return &proto.SlotNote{Queued: info != nil && info.Queued, Load: uint32(p.queue.load()), Others: uint32(p.queue.othersAhead(d))}
}
