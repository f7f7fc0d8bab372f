// Package cacheapi serves the answer cache over SkyMesh's three HTTP routes.
package cacheapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Prefix is the pattern under which to mount the handler.
const Prefix = "/api/v1/cache/"

const (
	// maxPutSize fits the largest entry, whose tokens and text come twice: sealed, and as JSON.
	maxPutSize     = 8 * cachegossip.MaxEntrySize
	putReadTimeout = 10 * time.Second
	concurrentPuts = 4
	putsPerSecond  = 200
)

type handler struct {
	cache   *cachegossip.Cache
	putting *semaphore.Weighted
	putRate *rate.Limiter
}

// New serves lookup, put and stats. A nil cache is one that is off.
// Lookup reveals answers, so the server in front must guard who may call.
func New(cache *cachegossip.Cache) http.Handler {
	h := &handler{cache: cache, putting: semaphore.NewWeighted(concurrentPuts), putRate: rate.NewLimiter(putsPerSecond, putsPerSecond)}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+Prefix+"lookup", h.lookup)
	mux.HandleFunc("POST "+Prefix+"put", h.put)
	mux.HandleFunc("GET "+Prefix+"stats", h.stats)
	return mux
}

type lookupReply struct {
	Hit   bool   `json:"hit"`
	Entry *entry `json:"entry,omitempty"`
	Error string `json:"error,omitempty"`
}

func (h *handler) lookup(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if qspec := query.Get("qspec"); h.cache == nil || qspec != "" && qspec != h.cache.QSpec() {
		reply.JSON(w, http.StatusOK, lookupReply{})
		return
	}
	queryHash := strings.ToLower(query.Get("q"))
	tokens, err := parseTokens(query.Get("tokens"))
	if err == nil && tokens == nil && queryHash == "" {
		err = errors.New("give the prompt's token ids as tokens=1,2,3, or its queryHash as q")
	}
	if err != nil {
		reply.JSON(w, http.StatusBadRequest, lookupReply{Error: err.Error()})
		return
	}
	var hit cachegossip.Hit
	var result lookupReply
	if tokens == nil {
		hit, result.Hit = h.cache.LookupHash(queryHash)
	} else if queryHash == "" || queryHash == cachegossip.QueryHash(h.cache.QSpec(), tokens) {
		hit, result.Hit = h.cache.LookupTokens(tokens)
	}
	if result.Hit {
		result.Entry = entryOf(hit)
	}
	reply.JSON(w, http.StatusOK, result)
}

func parseTokens(list string) ([]uint32, error) {
	if list == "" {
		return nil, nil
	}
	var tokens []uint32
	for text := range strings.SplitSeq(list, ",") {
		token, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
		if err != nil {
			return nil, fmt.Errorf("item %d of tokens is not a token id; give whole numbers below 2^32, as tokens=1,2,3", len(tokens)+1)
		}
		tokens = append(tokens, uint32(token))
	}
	return tokens, nil
}

type putReply struct {
	Stored    bool   `json:"stored"`
	BlockHash string `json:"blockHash,omitempty"`
	Error     string `json:"error,omitempty"`
}

func (h *handler) put(w http.ResponseWriter, r *http.Request) {
	if h.cache == nil {
		reply.JSON(w, http.StatusServiceUnavailable, putReply{Error: "the cache is off; its operator has not turned it on"})
		return
	}
	if !h.putRate.Allow() || !h.putting.TryAcquire(1) {
		w.Header().Set("Retry-After", "1")
		h.refuse(w, "rate_limited", "too many puts at once; try again in a second")
		return
	}
	defer h.putting.Release(1)

	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(putReadTimeout)) // Not every writer has deadlines.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxPutSize))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		h.refuse(w, "too_large", fmt.Sprintf("a put holds at most %d bytes", maxPutSize))
		return
	}
	var posted entry
	if err := cmp.Or(err, json.Unmarshal(body, &posted)); err != nil {
		h.refuse(w, "malformed", "the body is not a cache entry in JSON: "+err.Error())
		return
	}
	if len(posted.Sealed) == 0 {
		h.refuse(w, "unsigned", "the entry has no sealed field, which carries its writer's signature; send it as lookup returned it")
		return
	}
	switch cid, err := h.cache.Import(posted.Sealed, posted.QueryTokens, posted.matches); {
	case err == nil:
		reply.JSON(w, http.StatusCreated, putReply{Stored: true, BlockHash: cid})
	case errors.Is(err, errAltered):
		h.refuse(w, "bad_signature", err.Error())
	default:
		reply.JSON(w, statusOf(cachegossip.Reason(err)), putReply{Error: err.Error()})
	}
}

// refuse turns down a put that the cache has not seen, and so has not counted.
func (h *handler) refuse(w http.ResponseWriter, reason, detail string) {
	h.cache.CountRefusal(reason)
	reply.JSON(w, statusOf(reason), putReply{Error: reason + ": " + detail})
}

var refusalStatuses = map[string]int{
	"unsigned": http.StatusForbidden, "bad_signature": http.StatusForbidden,
	"unadmitted": http.StatusForbidden, "revoked": http.StatusForbidden,
	"superseded": http.StatusConflict, "forgotten": http.StatusConflict, "full": http.StatusConflict,
	"too_large": http.StatusRequestEntityTooLarge, "rate_limited": http.StatusTooManyRequests,
	"disk": http.StatusInsufficientStorage,
}

func statusOf(reason string) int { return cmp.Or(refusalStatuses[reason], http.StatusBadRequest) }

func (h *handler) stats(w http.ResponseWriter, _ *http.Request) {
	var stats cachegossip.Stats
	if h.cache != nil {
		stats = h.cache.Stats()
	}
	reply.JSON(w, http.StatusOK, stats)
}
