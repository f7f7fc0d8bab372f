package entry

// Refusal is why an entry or an admission record was not taken. Its value is the name of its counter.
type Refusal string //nolint:errname // reads as a reason wherever it is used

// Every reason for which the cache refuses something.
const (
	Malformed    Refusal = "malformed"
	TooLarge     Refusal = "too_large"
	BadSignature Refusal = "bad_signature"
	OtherVersion Refusal = "other_version"
	OtherMesh    Refusal = "other_mesh"
	OtherQSpec   Refusal = "other_qspec"
	Unadmitted   Refusal = "unadmitted"
	Revoked      Refusal = "revoked"
	Expired      Refusal = "expired"
	FutureDated  Refusal = "future_dated"
	GateFailed   Refusal = "gate_failed"
	CutOff       Refusal = "cut_off"
	Unopenable   Refusal = "unopenable"
	Forgotten    Refusal = "forgotten"
	Duplicate    Refusal = "duplicate"
	Superseded   Refusal = "superseded"
	Full         Refusal = "full"
	Disk         Refusal = "disk"
	RateLimited  Refusal = "rate_limited"
)

func (r Refusal) Error() string { return string(r) + ": " + r.explain() }

func (r Refusal) explain() string {
	switch r {
	case Malformed:
		return "it is not a well-formed cache record"
	case TooLarge:
		return "it is over the size limit"
	case BadSignature:
		return "it was altered, or not signed by the node that it names"
	case OtherVersion:
		return "it has a format version that this build does not know"
	case OtherMesh:
		return "it was written for another mesh"
	case OtherQSpec:
		return "it was gated under another quality spec"
	case Unadmitted:
		return "its signer is not trusted here; see `fhsnode cache admit`"
	case Revoked:
		return "its writer was revoked"
	case Expired:
		return "it has expired"
	case FutureDated:
		return "it is dated in the future, or lives too long; check both clocks"
	case GateFailed:
		return "it did not pass the quality gate"
	case CutOff:
		return "its answer is empty or did not reach a natural stop"
	case Unopenable:
		return "it does not answer the question that it is filed under"
	case Forgotten:
		return "it was barred with `fhsnode cache forget`"
	case Duplicate:
		return "it is already stored"
	case Superseded:
		return "a later one from the same signer is stored"
	case Full:
		return "there is no room for it"
	case Disk:
		return "the store cannot be read or written; check the disk"
	case RateLimited:
		return "its sender is over the rate limit"
	}
	return "refused"
}
