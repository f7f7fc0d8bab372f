package fleet

import "github.com/fhsnode/fhsnode/embedsat/space"

func IsNoise(probes []space.Vector, vectors ...space.Vector) bool {
	return centreOf(probes).isNoise(vectors)
}
