package star

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func openCache(t testing.TB) *cachegossip.Cache {
	cache, err := cachegossip.Open(cachegossip.Config{Dir: t.TempDir(), Identity: proto.NewIdentity(), QSpec: QSpec})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cache.Close() })
	return cache
}

// settled asks, and waits for the write that follows the answer.
func (r *rig) settled(request *proto.ChatRequestMessage) *proto.ChatCompletedMessage {
	r.t.Helper()
	defer r.stores.Wait()
	return r.ask(request)
}

func TestAnAnswerIsGeneratedGreedilyOnceAndThenReplayed(t *testing.T) {
	for _, dialect := range []enginetest.Dialect{enginetest.LlamaCPP, enginetest.VLLM} {
		r := startScripted(t, enginetest.Config{Dialect: dialect}, Config{Cache: openCache(t)})
		first, second := r.settled(question("Hi", nil)), r.ask(question("Hi", greedy(100)))
		if report := second.Report; first.Report.Cached || !report.Cached || second.Content != first.Content ||
			report.Model != "scripted" || !strings.HasPrefix(report.Producer, "did:key:") || report.Cid == "" || report.FinishReason != "stop" ||
			report.PromptTokens != first.Report.PromptTokens || report.CompletionTokens != first.Report.CompletionTokens {
			t.Errorf("%v, then %v", first, second)
		}
		if r.engine.Chats() != 1 || r.engine.LastChat().Field("temperature") != "0" {
			t.Errorf("%d generations, the last %s", r.engine.Chats(), r.engine.LastChat().Body)
		}
		if r.await(isReady).Retention != proto.RetentionPolicy_RETENTION_PERSISTENT {
			t.Error("a Star that writes must declare persistent retention")
		}
	}
}

func TestADifferentConversationMisses(t *testing.T) {
	r := startScripted(t, enginetest.Config{}, Config{Cache: openCache(t)})
	const asked = "Is it safe to mix these?"
	after := func(earlier ...*proto.Message) *proto.ChatRequestMessage {
		return &proto.ChatRequestMessage{Messages: append(earlier, user(asked))}
	}
	for i, request := range []*proto.ChatRequestMessage{
		after(),
		after(&proto.Message{Role: "system", Content: "Be brief."}),
		after(&proto.Message{Role: "system", Content: "Be wordy."}),
		after(user("Salt and water"), &proto.Message{Role: "assistant", Content: "Yes?"}),
		after(user("Acid and bleach"), &proto.Message{Role: "assistant", Content: "Yes?"}),
		{Messages: after().Messages, DocumentContext: &proto.DocumentContext{Text: "A label"}},
		question("Is it not safe to mix these?", nil),
		question("Is it unsafe to mix these?", nil),
		question("is it safe to mix these?", nil),
		question("Is it safe to mix these!", nil),
	} {
		if r.settled(request).Report.Cached {
			t.Errorf("conversation %d hit another's answer", i)
		}
	}
	if !r.ask(question(" "+asked+"\r\n", nil)).Report.Cached {
		t.Error("white space around the question caused a miss")
	}
}

func TestWhatWouldChangeTheTextNeitherReadsNorWrites(t *testing.T) {
	cache := openCache(t)
	r := startScripted(t, enginetest.Config{CallsTools: true, Chat: enginetest.Say("{", "}")}, Config{Cache: cache})
	r.settled(question("Known", nil))
	for i, variant := range []*proto.ChatRequestMessage{
		{Options: &proto.ChatOptions{Temperature: new(0.7)}},
		{Options: &proto.ChatOptions{TopP: new(0.9)}},
		{Options: &proto.ChatOptions{Seed: new(int64(1))}},
		{Options: &proto.ChatOptions{Stop: []string{","}}},
		{Options: &proto.ChatOptions{PresencePenalty: new(1.0)}},
		{Options: &proto.ChatOptions{FrequencyPenalty: new(1.0)}},
		{Options: &proto.ChatOptions{LogitBias: `{"1":5}`}},
		{Options: &proto.ChatOptions{ResponseFormat: `{"type":"json_object"}`}},
		{Options: &proto.ChatOptions{NoCache: true, NoStore: true}},
		{Tools: weatherTool()},
		{Options: &proto.ChatOptions{RepeatPenalty: new(1.1)}},
		{Options: &proto.ChatOptions{Mirostat: new(int32(2))}},
		{Options: &proto.ChatOptions{LlamaSamplers: `{"dry_multiplier":0.8}`}},
		{Options: &proto.ChatOptions{Grammar: `root ::= "{}"`}},
		{Options: &proto.ChatOptions{Logprobs: new(int32(0))}},
		{Options: &proto.ChatOptions{Raw: true}},
		{Options: &proto.ChatOptions{Think: new(false)}},
		{Options: &proto.ChatOptions{ReasoningEffort: "low"}},
		{Options: &proto.ChatOptions{ChatTemplateKwargs: `{"style":"terse"}`}},
	} {
		for _, asked := range []string{"Known", "New"} {
			variant.Messages = []*proto.Message{user(asked)}
			if r.settled(variant).Report.Cached || cache.Stats().Written != 1 {
				t.Fatalf("variant %d of %q used the cache", i, asked)
			}
			if r.engine.LastChat().Field("temperature") == "0" {
				t.Errorf("variant %d was made greedy for nothing", i)
			}
		}
	}
	if r.settled(question("Known", greedy(1))).Report.Cached {
		t.Error("a hit was longer than max_tokens")
	}
}

func TestNoCacheOnlyWritesAndNoStoreOnlyReads(t *testing.T) {
	r := startScripted(t, enginetest.Config{}, Config{Cache: openCache(t)})
	noCache, noStore := &proto.ChatOptions{NoCache: true, Temperature: new(0.0)}, &proto.ChatOptions{NoStore: true}
	var cached []bool
	for _, options := range []*proto.ChatOptions{noStore, noStore, noCache, noStore, noCache} {
		cached = append(cached, r.settled(question("Hi", options)).Report.Cached)
	}
	if !slices.Equal(cached, []bool{false, false, false, true, false}) {
		t.Errorf("cached: %v", cached)
	}
}

func TestOnlyAModelAtLeastAsLargeAnswersForAnother(t *testing.T) {
	cache := openCache(t)
	starWith := func(model string, parameters int64) *rig {
		return startScripted(t, enginetest.Config{Model: model, Parameters: parameters}, Config{Cache: cache})
	}
	starWith("medium", 2e9).settled(question("Hi", nil))
	if report := starWith("small", 1e9).settled(question("Hi", nil)).Report; !report.Cached || report.Model != "medium" {
		t.Errorf("the small model: %v", report)
	}
	if report := starWith("large", 3e9).settled(question("Hi", nil)).Report; report.Cached {
		t.Errorf("the large model: %v", report)
	}
}

func TestANamedModelIsNotGivenAnothersAnswer(t *testing.T) {
	cache := openCache(t)
	startScripted(t, enginetest.Config{Model: "coder-7b", Parameters: 7e9}, Config{Cache: cache}).settled(question("Hi", nil))
	r := startScripted(t, enginetest.Config{Model: "chat-3b", Parameters: 3e9}, Config{Cache: cache})
	var got []string
	for _, model := range []string{"chat-3b", "chat-3b", "auto"} {
		report := r.settled(questionFor(model)).Report
		got = append(got, fmt.Sprint(report.Model, " ", report.Cached))
	}
	if !slices.Equal(got, []string{"chat-3b false", "chat-3b true", "coder-7b true"}) {
		t.Errorf("got %q", got)
	}
}

func TestAnswersOfReplacedWeightsAreNotServed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "model.gguf")
	replaceFile := func(age time.Duration) {
		if err := errors.Join(os.WriteFile(file, nil, 0o600), os.Chtimes(file, time.Time{}, time.Now().Add(-age))); err != nil {
			t.Fatal(err)
		}
	}
	cache := openCache(t)
	hitsAfterRestart := func(logprob float64) bool {
		r := startScripted(t, enginetest.Config{CapitalLogprob: logprob, Routes: map[string]http.HandlerFunc{
			"/props": func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprintf(w, `{"total_slots":1,"model_path":%q}`, file)
			},
		}}, Config{Cache: cache})
		defer r.stop()
		return r.settled(question("Hi", nil)).Report.Cached
	}
	replaceFile(time.Hour)
	got := []bool{hitsAfterRestart(-0.5), hitsAfterRestart(-0.5), hitsAfterRestart(-0.9), hitsAfterRestart(-0.9)}
	replaceFile(0)
	if got = append(got, hitsAfterRestart(-0.9)); !slices.Equal(got, []bool{false, true, false, true, false}) {
		t.Errorf("hits: %v", got)
	}
}

func TestSkippingTheCacheSamplesAsTheEngineWould(t *testing.T) {
	cache := openCache(t)
	r := startScripted(t, enginetest.Config{}, Config{Cache: cache})
	r.settled(question("Hi", &proto.ChatOptions{NoCache: true}))
	if sent := r.engine.LastChat(); sent.Field("temperature") != "" || cache.Stats().Written != 0 {
		t.Errorf("sent %s", sent.Body)
	}
}

func TestALoopIsEndedOnlyIfTheCacheCausedIt(t *testing.T) {
	cache := openCache(t)
	r := startScripted(t, enginetest.Config{Chat: enginetest.Say(slices.Repeat([]string{" It", " is", " Mercury", "."}, 500)...)}, Config{Cache: cache})
	if report := r.settled(question("Hi", nil)).Report; report.FinishReason != "length" || report.CompletionTokens > 300 || report.PromptTokens == 0 || cache.Stats().Refused[refusedLoop] != 1 {
		t.Errorf("%v, %+v", report, cache.Stats())
	}
	if report := r.settled(question("Hi", &proto.ChatOptions{Temperature: new(0.0)})).Report; report.CompletionTokens != 2000 {
		t.Errorf("with the caller's own temperature: %v", report)
	}
}

func TestAStrangerNeitherReadsNorWritesTheMembersCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{}, Config{})
		cache := openCache(t)
		r.SetCache(cache, true)
		r.await(func(s mission.Status) bool { return s.Retention == proto.RetentionPolicy_RETENTION_PERSISTENT })
		var hits []bool
		for _, member := range []bool{false, true, true, false} {
			answer, _ := r.Chat(mission.WithRequester(t.Context(), mission.Requester{Member: member}), question("Hi", nil), new(turn))
			r.stores.Wait()
			hits = append(hits, answer.GetReport().GetCached())
		}
		if !slices.Equal(hits, []bool{false, false, true, false}) || r.engine.LastChat().Field("temperature") != "" || cache.Stats().Served != 1 {
			t.Errorf("hits: %v, last request %s", hits, r.engine.LastChat().Body)
		}
	})
}

func TestAFullStarStillServesACachedAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{}, Config{Cache: openCache(t)})
		r.settled(question("Hi", nil))
		if answer, err := r.Chat(t.Context(), question("Hi", nil), &turn{queued: make(chan struct{})}); err != nil || !answer.Report.Cached {
			t.Errorf("%v, %v", answer, err)
		}
	})
}

func TestTheGateKeepsBadAnswersOut(t *testing.T) {
	numbered := ""
	for i := range 12 {
		numbered += fmt.Sprintf("%d. The smallest planet of all that we know is Mercury.\n", i)
	}
	var r *rig
	for _, c := range []struct {
		reason string
		engine enginetest.Config
	}{
		{refusedParis, enginetest.Config{Capital: " London"}},
		{refusedLoop, enginetest.Config{Chat: enginetest.Say("Well:" + strings.Repeat(" it is what it is", 6))}},
		{refusedLoop, enginetest.Config{Chat: enginetest.Say(numbered)}},
		{refusedCutOff, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
			reply.Text("Half an")
			reply.Finish("length")
		}}},
		{refusedPromptCut, enginetest.Config{Chat: func(reply *enginetest.Reply, request enginetest.Request) {
			reply.PromptTokens--
			enginetest.Say("Hello")(reply, request)
		}}},
		{refusedEngineChanged, enginetest.Config{Chat: func(reply *enginetest.Reply, request enginetest.Request) {
			r.engine.Reconfigure(enginetest.Config{Parameters: 1})
			enginetest.Say("Hello")(reply, request)
		}}},
	} {
		cache := openCache(t)
		r = startScripted(t, c.engine, Config{Cache: cache})
		r.settled(question("Hi", nil))
		if stats := cache.Stats(); stats.Written != 0 || stats.Refused[c.reason] != 1 {
			t.Errorf("%s: %+v", c.reason, stats)
		}
	}
}

func TestOrdinaryProseAndTablesAreNoLoop(t *testing.T) {
	text := "| planet | moons | rings |\n| --- | --- | --- |\n"
	for i := range 30 {
		text += fmt.Sprintf("| planet%d | %d | no |\n", i, i%7)
	}
	r := startScripted(t, enginetest.Config{Chat: enginetest.Say(text, "It is very, very, very far.")}, Config{Cache: openCache(t)})
	if r.ask(question("Hi", nil)); !r.ask(question("Hi", nil)).Report.Cached {
		t.Error("the answer was refused")
	}
}

func TestParisIsRunAgainWhenTheEngineChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := openCache(t)
		r := startScripted(t, enginetest.Config{}, Config{Cache: cache})
		r.settled(question("One", nil))
		r.engine.Reconfigure(enginetest.Config{Model: "broken", Capital: " the"})
		time.Sleep(2 * checkWhileUp)
		r.settled(question("Two", nil))
		if stats := cache.Stats(); stats.Written != 1 || stats.Refused[refusedParis] != 1 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestAnAnswerThatBreaksOffIsNotCached(t *testing.T) {
	cache := openCache(t)
	r := startScripted(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) { reply.Text("Half an") }}, Config{Cache: cache})
	_, err := r.try(question("Hi", nil))
	if r.stop(); proto.CodeOf(err) != proto.UpstreamUnavailable || cache.Stats().Written != 0 || r.engine.Chats() != 1 {
		t.Errorf("%v, %+v", err, cache.Stats())
	}
}

func slowly(finish string) enginetest.Config {
	return enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		select {
		case <-time.After(time.Minute):
		case <-reply.Context().Done():
		}
		reply.Text("Hello")
		reply.Finish(finish)
	}}
}

func (r *rig) askTogether(count int) {
	var askers sync.WaitGroup
	for range count {
		askers.Go(func() {
			if completion, err := r.try(question("Hi", nil)); err != nil || completion.Content != "Hello" {
				r.t.Errorf("%v, %v", completion, err)
			}
		})
	}
	askers.Wait()
}

func TestIdenticalQuestionsAtOnceCauseOneGeneration(t *testing.T) {
	for _, finish := range []string{"stop", "length"} {
		synctest.Test(t, func(t *testing.T) {
			r := startScripted(t, slowly(finish), Config{Cache: openCache(t)})
			if r.askTogether(20); r.engine.Chats() != 1 {
				t.Errorf("%s: %d generations", finish, r.engine.Chats())
			}
		})
	}
}

func TestThoseWhoWaitSurviveTheFirstCallerLeaving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, slowly("stop"), Config{Cache: openCache(t)})
		ctx, leave := context.WithTimeout(t.Context(), time.Second)
		defer leave()
		go func() { _, _ = r.Chat(ctx, question("Hi", nil), new(turn)) }()
		synctest.Wait()
		if r.askTogether(5); r.engine.Chats() != 2 {
			t.Errorf("%d generations", r.engine.Chats())
		}
	})
}

func TestAHopelessPromptReachesTheEngineOnlyThroughASlot(t *testing.T) {
	r := startScripted(t, enginetest.Config{Routes: map[string]http.HandlerFunc{
		"/apply-template": func(http.ResponseWriter, *http.Request) { t.Error("a key was made") },
	}}, Config{Cache: openCache(t)})
	r.ask(question(strings.Repeat("word ", 100_000), nil))
}

type fullDisk struct{ Cache }

func (fullDisk) Put(cachegossip.Question, cachegossip.Answer) (string, error) {
	return "", errors.New("no space left")
}

func TestACacheFaultNeverFailsAMission(t *testing.T) {
	for name, engine := range map[string]enginetest.Config{
		"a full disk":            {},
		"no tokenizer":           {Routes: map[string]http.HandlerFunc{"/tokenize": http.NotFound}},
		"no template route":      {Routes: map[string]http.HandlerFunc{"/apply-template": http.NotFound}},
		"a stuck template route": {Routes: map[string]http.HandlerFunc{"/apply-template": neverAnswer}},
		"a stuck PARIS test":     {Routes: map[string]http.HandlerFunc{"/v1/completions": neverAnswer}},
		"Ollama":                 {Dialect: enginetest.Ollama},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := startScripted(t, engine, Config{Cache: fullDisk{openCache(t)}})
			for range 2 {
				if completion := r.settled(question("Hi", nil)); completion.Content != "Hello, world." || completion.Report.Cached {
					t.Errorf("%s: %v", name, completion)
				}
			}
		})
	}
}

func TestRealAnswersPassTheGateAndHit(t *testing.T) {
	cache := openCache(t)
	r := startReal(t, Config{Cache: cache})
	if paris := r.current.Load().models[0].load.gate.wait(t.Context(), time.Hour); !paris.pass || paris.token != 7042 || paris.weights.Logit >= 0 {
		t.Errorf("%+v", paris)
	}
	first, second := r.ask(question(capitalQuestion, nil)), r.ask(question(capitalQuestion, nil))
	if !second.Report.Cached || second.Content != first.Content || second.Report.PromptTokens != first.Report.PromptTokens {
		t.Errorf("%v, then %v; %+v", first, second, cache.Stats())
	}
}
