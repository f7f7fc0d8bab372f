package proto

import "time"

const (
	// StreamProtocol is the libp2p protocol of a mission's stream.
	StreamProtocol = "/fhs/v1/0.1.0"
	// Version is the FHS version that this package speaks.
	Version = "0.2"
	// TrustCommunity is the trust level that every undelegated node declares.
	TrustCommunity = "community"
	// MaxClockSkew is how far a signed timestamp may lie from the local clock.
	MaxClockSkew = 120 * time.Second
)

// The GossipSub topics of FHS.
const (
	TopicAdvertise  = "fhs/v1/nodes/advertise"
	TopicOffer      = "fhs/v1/missions/offer"
	TopicBid        = "fhs/v1/missions/bid"
	TopicAssign     = "fhs/v1/missions/assign"
	TopicReputation = "fhs/v1/reputation/update"
)

// CheckClock refuses a timestamp, in Unix milliseconds, that is more than MaxClockSkew from now.
func CheckClock(timestamp int64, now time.Time) error {
	skew := time.UnixMilli(timestamp).Sub(now).Abs()
	if skew > MaxClockSkew {
		return Errorf(InvalidSignature, "its timestamp is %s from this machine's clock (at most %s): it is a replay, or one of the two clocks is wrong",
			skew.Round(time.Second), MaxClockSkew)
	}
	return nil
}
