package search

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

func TestChunksFollowHeadingsParagraphsAndSentences(t *testing.T) {
	long := strings.Repeat("Dr. A. Smith fixed the boiler, e.g. its valve, on a cold day in May. ", 30)
	text := "# House\n\n## Boiler ##\nIt is old.\n\nIt leaks.\n\n```\n# no heading\n```\n## History\n" + long + "\n\nThe end.\n"
	chunks := cutChunks(text)
	if len(chunks) != 4 || chunks[0] != (chunk{"# House\n\n## Boiler ##\nIt is old.\n\nIt leaks.\n\n```\n# no heading\n```", "Boiler", 1}) || chunks[3] != (chunk{"The end.", "History", 14}) {
		t.Fatalf("chunks %+v", chunks)
	}
	if !strings.HasSuffix(chunks[1].text, "May.") || chunks[1].line != 11 || chunks[2].line != 12 {
		t.Errorf("chunks %+v", chunks[1:3])
	}
}

func TestPassagesThatANavigatorJoinedKeepTheirSources(t *testing.T) {
	passages := []string{"[Fuente: a.md]\n# Boiler\nPress reset.", "[Fuente: b.txt]\nIt opens at nine.", "[Fuente: c.md]\n## Garden\nWater it."}
	var got []string
	for _, c := range cutChunks(strings.Join(passages, "\n---\n")) {
		got = append(got, c.text)
	}
	if !slices.Equal(got, passages) {
		t.Errorf("chunks %q", got)
	}
}

func TestChunksLoseNoText(t *testing.T) {
	pieces := []string{"word ", "End. ", "\n", "\n\n", "# Title\n", "漢字。", "é", "```\n", "\u3000", strings.Repeat("x", 900), strings.Repeat("ab cd ", 90), strings.Repeat(" ", 900)}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "text"), "")
		lines, joined := strings.Split(text, "\n"), ""
		for _, c := range cutChunks(text) {
			firstLine, _, _ := strings.Cut(c.text, "\n")
			if c.text == "" || len(c.text) > maxChunkBytes || !utf8.ValidString(c.text) || !strings.Contains(lines[c.line-1], firstLine) {
				t.Fatalf("chunk %+v", c)
			}
			joined += c.text
		}
		if squeeze := func(s string) string { return strings.Join(strings.Fields(s), "") }; squeeze(joined) != squeeze(text) {
			t.Fatalf("the chunks hold %q", joined)
		}
	})
}

func TestWordsIgnoreCaseAndAccents(t *testing.T) {
	if a, b := slices.Collect(words("¿CAÑÓN, ﬁn-2? 東京")), slices.Collect(words("canon fin 2 東 京")); !slices.Equal(a, b) || len(a) != 5 {
		t.Errorf("%v and %v", a, b)
	}
}

func randomVector(random *rand.Rand, dim int) space.Vector {
	v := make(space.Vector, dim)
	for i := range v {
		v[i] = float32(random.NormFloat64())
	}
	return v
}

func TestPackedVectorsKeepTheirCosine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, dim := range []int{100, 384, 1024} {
		// Vectors that are all at the highest level would be the first to overflow a lane.
		vectors := []space.Vector{slices.Repeat(space.Vector{1}, dim), slices.Repeat(space.Vector{-1}, dim)}
		for range 20 {
			vectors = append(vectors, randomVector(random, dim))
		}
		packed := make([]byte, packedSize(dim))
		for _, a := range vectors {
			q := newQuestionVector(a)
			for _, b := range vectors {
				pack(packed, b)
				if got, want := float64(q.cosine(packed)), space.Cosine(a, b); math.Abs(got-want) > 0.15/math.Sqrt(float64(dim))/2 {
					t.Errorf("%d dimensions: cosine %.4f, want %.4f", dim, got, want)
				}
			}
		}
	}
}

func TestWordScoresAreBM25OverTheQuestionsRarity(t *testing.T) {
	a, _ := newDocument("a", []chunk{{text: "red red fox"}, {text: "blue hen"}})
	b, _ := newDocument("b", []chunk{{text: "red"}})
	// The mean length is 2. Two of three chunks have "red", one has "fox", and none has "zorro".
	red, fox, absent := math.Log(1+1.5/2.5), math.Log(1+2.5/1.5), math.Log(1+3.5/0.5)
	sum := red + fox + absent
	want := []float64{(red*2*2.2/(2+1.65) + fox*2.2/(1+1.65)) / sum, 0, red * 2.2 / (1 + 0.75) / sum}
	for i, got := range wordScores([]*document{a, b}, "Red fox, red zorro") {
		if math.Abs(float64(got)-want[i]) > 1e-6 {
			t.Errorf("chunk %d scores %v, want %v", i, got, want[i])
		}
	}
}

func TestAHeadingLosesOnlyItsClosingMarks(t *testing.T) {
	for line, want := range map[string]string{"## Learning C#": "Learning C#", "## F# ##": "F#", "#\tNotes\t#": "Notes", "# # #": "", "#tag": ""} {
		if got := cutChunks(line + "\nSome text.\n")[0].section; got != want {
			t.Errorf("%q gives the section %q, want %q", line, got, want)
		}
	}
}
