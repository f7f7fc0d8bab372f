package mission

import (
	"fmt"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

func TestAFloodOfOffersLeavesBidsForOthers(t *testing.T) {
	b, now := newBidTable(), time.Now()
	regular := missionKey{"regular", "id"}
	b.add(regular, now)
	b.assign(regular, now)
	b.use(regular, now)

	bids := 0
	flood := func(caller func(int) proto.DID) {
		for i := range 2 * OfferBurst {
			if b.affords(caller(i), now) {
				b.add(missionKey{caller(i), fmt.Sprint(i)}, now)
				bids++
			}
		}
	}
	if flood(func(int) proto.DID { return "flooder" }); !b.affords("stranger", now) {
		t.Error("one flooder left nothing for a stranger")
	}
	if flood(func(i int) proto.DID { return proto.DID(fmt.Sprint("flooder", i%100)) }); !b.affords("stranger", now) {
		t.Error("a hundred flooders left nothing for a stranger")
	}
	if flood(func(i int) proto.DID { return proto.DID(fmt.Sprint(i)) }); !b.affords("regular", now) || bids >= OfferBurst {
		t.Errorf("made-up callers left nothing for one that has been served, after %d bids", bids)
	}
}
