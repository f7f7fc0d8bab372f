package e2e

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// mustDiagnose runs the doctor, which must fail and say why.
func (m *machine) mustDiagnose(saying string, args ...string) {
	m.tb.Helper()
	if ended := m.run(append([]string{"doctor"}, args...)...); ended.status == 0 || !strings.Contains(ended.stdout, saying) {
		m.tb.Errorf("doctor: status %d, want a failure that says %q\n%s%s", ended.status, saying, ended.stdout, ended.stderr)
	}
}

// A namespace cannot have a wall clock of its own, so the test plays the machine whose clock is wrong.
func TestTwoMachinesNameAWrongClock(t *testing.T) {
	fast := nodetest.Loopback(t).AddNavigator()
	ctx, stop := context.WithCancel(t.Context())
	var advertising sync.WaitGroup
	defer advertising.Wait()
	defer stop()
	advertising.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			fast.Publish(proto.TopicAdvertise, &proto.NodeAdvertiseMessage{
				Did: string(fast.DID()), Beacon: nodetest.Handshake().Beacon, TtlSeconds: 60, Timestamp: time.Now().Add(time.Hour).UnixMilli(),
			})
		}
	})
	newMachine(t).node("bootstrap", "--bootstrap", fast.Addrs()[0]).await("clock differs.*NTP.*" + string(fast.DID()))
	newMachine(t).mustDiagnose("ahead of this machine's", "--bootstrap", fast.Addrs()[0])
}
