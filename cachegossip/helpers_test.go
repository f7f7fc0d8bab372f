package cachegossip

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/proto"
)

var small = Model{Name: "small", Params: 135e6, Tokenizer: "bytes"}

func identity(n int) *proto.Identity { return proto.IdentityFromSeed([32]byte{byte(n), 1}) }

func dids(numbers ...int) (list []proto.DID) {
	for _, n := range numbers {
		list = append(list, identity(n).DID())
	}
	return list
}

// chat templates and tokenizes a conversation whose last message is the user's.
func chat(contents ...string) Question {
	q := Question{Model: small}
	for i, content := range contents {
		role := []string{"user", "assistant"}[(len(contents)-1-i)%2]
		q.Messages = append(q.Messages, Message{role, content})
		q.Prompt += "<" + role + ">" + content + "</>\n"
	}
	for _, b := range []byte(q.Prompt) {
		q.Tokens = append(q.Tokens, 1000+uint32(b))
	}
	return q
}

func numbered(n int) Question { return chat(fmt.Sprint("question ", n)) }

func answer(text string) Answer {
	a := Answer{Text: text, FinishReason: "stop", Attestation: Attestation{Pass: true, Token: 7042, Logit: -0.73}}
	for _, b := range []byte(text) {
		a.Tokens = append(a.Tokens, 2000+uint32(b))
	}
	return a
}

// openCache fills in a missing folder and identity, and checks the store when the test ends.
func openCache(t testing.TB, config Config) *Cache {
	t.Helper()
	c := mustOpen(t, config)
	t.Cleanup(func() { closeChecked(t, c) })
	return c
}

func mustOpen(t testing.TB, config Config) *Cache {
	t.Helper()
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	if config.Identity == nil {
		config.Identity = identity(0)
	}
	c, err := Open(config)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func closeChecked(t testing.TB, c *Cache) {
	t.Helper()
	if report := c.Check(); len(report.Problems) > 0 || report.Entries != c.Stats().Monster196884.Entries {
		t.Errorf("the index has %d entries and the store: %+v", c.Stats().Monster196884.Entries, report)
	}
	must(t, c.Close())
}

func storePath(c *Cache) string { return filepath.Join(c.config.Dir, "cache-"+c.mesh.String()+".db") }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, c *Cache, q Question, text string) string {
	t.Helper()
	cid, err := c.Put(q, answer(text))
	must(t, err)
	return cid
}

// wantText fails unless Lookup gives text; "" stands for a miss.
func wantText(t testing.TB, c *Cache, q Question, text string) Hit {
	t.Helper()
	hit, ok := c.Lookup(q)
	if ok != (text != "") || hit.Text != text {
		t.Fatalf("%q: hit %v with %q, want %q", q.Prompt, ok, hit.Text, text)
	}
	return hit
}

// forge seals whatever change makes of a good answer, as a faulty or dishonest writer could.
func forge(t testing.TB, signer *proto.Identity, q Question, text string, change func(*entry.Draft)) *entry.Entry {
	t.Helper()
	draft := entry.Draft{
		Origin: entry.Origin{
			Mesh: entry.MeshOf(DefaultMesh), QSpec: DefaultQSpec, Writer: signer.DID(),
			Model: q.Model.Name, Params: q.Model.Params, Tokenizer: q.Model.Tokenizer,
		},
		Created: time.Now(), Expires: time.Now().Add(time.Hour),
		Body: &pb.Body{QueryTokens: q.Tokens, AnswerText: text, FinishReason: "stop"},
	}
	if change != nil {
		change(&draft)
	}
	sealed, err := entry.Seal(signer, entry.DeriveKey(DefaultMesh, DefaultQSpec, q.Tokens), draft)
	must(t, err)
	return sealed
}

func approveAll(Hit) error { return nil }
