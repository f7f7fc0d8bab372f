package entry

// Refusal is why an entry or an admission record was not taken. Its value is the name of its counter.
type Refusal string //nolint:errname // reads as a reason wherever it is used

// Every reason for which the cache refuses something.
const (
	ErrMalformed    Refusal = "malformed"
	ErrTooLarge     Refusal = "too_large"
	ErrBadSignature Refusal = "bad_signature"
	ErrOtherVersion Refusal = "other_version"
	ErrOtherMesh    Refusal = "other_mesh"
	ErrOtherQSpec   Refusal = "other_qspec"
	ErrUnadmitted   Refusal = "unadmitted"
	ErrRevoked      Refusal = "revoked"
	ErrExpired      Refusal = "expired"
	ErrFutureDated  Refusal = "future_dated"
	ErrGateFailed   Refusal = "gate_failed"
	ErrCutOff       Refusal = "cut_off"
	ErrUnopenable   Refusal = "unopenable"
	ErrForgotten    Refusal = "forgotten"
	ErrDuplicate    Refusal = "duplicate"
	ErrSuperseded   Refusal = "superseded"
	ErrFull         Refusal = "full"
	ErrDisk         Refusal = "disk"
	ErrRateLimited  Refusal = "rate_limited"
)

func (r Refusal) Error() string { return string(r) + ": " + r.explain() }

func (r Refusal) explain() string {
	switch r {
	case ErrMalformed:
		return "it is not a well-formed cache record"
	case ErrTooLarge:
		return "it is over the size limit"
	case ErrBadSignature:
		return "it was altered, or not signed by the node that it names"
	case ErrOtherVersion:
		return "it has a format version that this build does not know"
	case ErrOtherMesh:
		return "it was written for another mesh"
	case ErrOtherQSpec:
		return "it was gated under another quality spec"
	case ErrUnadmitted:
		return "its signer is not trusted here; see `fhsnode cache admit`"
	case ErrRevoked:
		return "its writer was revoked"
	case ErrExpired:
		return "it has expired"
	case ErrFutureDated:
		return "it is dated in the future, or lives too long; check both clocks"
	case ErrGateFailed:
		return "it did not pass the quality gate"
	case ErrCutOff:
		return "its answer is empty or did not reach a natural stop"
	case ErrUnopenable:
		return "it does not answer the question that it is filed under"
	case ErrForgotten:
		return "it was barred with `fhsnode cache forget`"
	case ErrDuplicate:
		return "it is already stored"
	case ErrSuperseded:
		return "a later one from the same signer is stored"
	case ErrFull:
		return "there is no room for it"
	case ErrDisk:
		return "the store cannot be read or written; check the disk"
	case ErrRateLimited:
		return "its sender is over the rate limit"
	}
	return "refused"
}
