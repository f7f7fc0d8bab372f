package wake

import "testing"

func TestSignalsThatComeTogetherCountAsOne(t *testing.T) {
	channel := make(chan struct{}, 1)
	Signal(channel)
	Signal(channel)
	if len(channel) != 1 {
		t.Errorf("%d signals wait", len(channel))
	}
}
