package e2e

import (
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func TestAGatewayFindsAStarOnItsUsualPortInEveryOrderOfStarting(t *testing.T) {
	t.Parallel()
	for _, order := range []string{
		"satellite gateway star", "gateway satellite star", "gateway star satellite",
		"satellite star gateway", "star satellite gateway", "star gateway satellite",
	} {
		t.Run(order, func(t *testing.T) {
			lab := newDefaultLab(t)
			box := lab.host(lab.internet)
			box.llamaCPP("hello")
			for role := range strings.FieldsSeq(order) {
				switch role {
				case "gateway":
					box.start("gateway").await("serving HTTP")
				case "satellite":
					box.provider("--type", "satellite", "--model", modeltest.TinyQwen2(t))
				case "star":
					box.provider("--type", "star", "--engine-url", "http://127.0.0.1:8080")
				}
			}
			eventually(t, "an answer", box.chatOverHTTP)
		})
	}
}
