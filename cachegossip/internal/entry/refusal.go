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

func (r Refusal) Error() string { return string(r) + ": " + explanations[r] }

var explanations = map[Refusal]string{
	ErrMalformed:    "it is not a well-formed cache record",
	ErrTooLarge:     "it is over the size limit",
	ErrBadSignature: "it was altered, or not signed by the node that it names",
	ErrOtherVersion: "it has a format version that this build does not know",
	ErrOtherMesh:    "it was written for another mesh",
	ErrOtherQSpec:   "it was gated under another quality spec",
	ErrUnadmitted:   "its signer is not trusted here; see `fhsnode cache admit`",
	ErrRevoked:      "its writer was revoked",
	ErrExpired:      "it has expired",
	ErrFutureDated:  "it is dated in the future, or lives too long; check both clocks",
	ErrGateFailed:   "it did not pass the quality gate",
	ErrCutOff:       "its answer is empty or did not reach a natural stop",
	ErrUnopenable:   "it does not answer the question that it is filed under",
	ErrForgotten:    "it was barred with `fhsnode cache forget`",
	ErrDuplicate:    "it is already stored",
	ErrSuperseded:   "a later one from the same signer is stored",
	ErrFull:         "there is no room for it",
	ErrDisk:         "the store cannot be read or written; check the disk",
	ErrRateLimited:  "its sender is over the rate limit",
}
