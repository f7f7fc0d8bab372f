package e2e

import (
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func TestAGatewayServesTextThatStartsWithAByteOrderMark(t *testing.T) {
	const text = "\ufeffcat"
	m, engine := newMachine(t), enginetest.Start(t, enginetest.Config{})
	star := m.node("star", "--engine-url", engine.URL)
	m.node("satellite", "--model", modeltest.TinyQwen2(t), "--bootstrap", star.addr())
	g := startOpenAIGateway(m, "--bootstrap", star.addr())
	eventually(t, "a vector of plain text", func() bool { _, err := g.embeddings("tiny-qwen2", "cat"); return err == nil })

	if _, _, err := g.complete(t.Context(), false, openAIQuestion(text)); err != nil || engine.LastChat().Question() != text {
		t.Errorf("chat: %v, and the engine was asked %q", err, engine.LastChat().Question())
	}
	if vectors, err := g.embeddings("tiny-qwen2", text); err != nil || len(vectors) != 1 || len(vectors[0]) != 128 {
		t.Errorf("embeddings: %v, %v", vectors, err)
	}
}
