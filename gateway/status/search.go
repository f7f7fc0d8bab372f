package status

import (
	"net/http"

	"github.com/fhsnode/fhsnode/embedsat/search"
	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

const passagesShown = 3

// serveSearch is for the page's box that tries a search.
func (p *Page) serveSearch(w http.ResponseWriter, r *http.Request) {
	var question string
	var found []search.Found
	err := body.Read(w, r, func(request *body.Object) { question = request.Get("query").Required() })
	if err == nil {
		found, err = search.Query(r.Context(), p.config.Node.Caller(), p.config.Node.Roster(), question, passagesShown)
	}
	if err != nil && len(found) == 0 {
		reply.Fail(w, reply.Explain(err))
		return
	}
	reply.JSON(w, http.StatusOK, found)
}
