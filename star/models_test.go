package star

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func modelNames(status mission.Status) string {
	var names []string
	for _, model := range status.Models {
		names = append(names, model.Id)
	}
	return strings.Join(names, " ")
}

func questionFor(model string) *proto.ChatRequestMessage {
	request := question("Hi", nil)
	request.Model = model
	return request
}

func TestOneStarServesAllOfItsEnginesModelsAndLoadsNoneToProbeIt(t *testing.T) {
	for _, dialect := range []enginetest.Dialect{enginetest.Ollama, enginetest.LlamaRouter, enginetest.LlamaSwap, enginetest.LMStudio} {
		synctest.Test(t, func(t *testing.T) {
			r := startScripted(t, enginetest.Config{Dialect: dialect, Model: "warm", Unloaded: []string{"cold", "another"}, ContextTokens: 1234}, Config{Cache: openCache(t)})
			time.Sleep(time.Minute)
			status := r.await(isReady)
			if details := status.ModelDetails; modelNames(status) != "warm another cold" || status.Models[0].ContextWindow != 1234 ||
				details["warm"].Unloaded || !details["cold"].Unloaded || status.Models[0].ToolCalling || !status.Models[1].ToolCalling {
				t.Errorf("dialect %d: %+v", dialect, status)
			}
			if used := r.engine.ModelsUsed(); !slices.Equal(used, []string{"warm"}) {
				t.Errorf("dialect %d: the probes used %q", dialect, used)
			}
			for asked, want := range map[string]string{"auto": "warm", "cold": "cold", "Another:latest": "another"} {
				if report := r.settled(questionFor(asked)).Report; report.Model != want || r.engine.LastChat().Model != want {
					t.Errorf("dialect %d: %s gave %v", dialect, asked, report)
				}
			}
		})
	}
}

func TestAnOllamaWithMoreModelsThanOneCheckCanReadComesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{Dialect: enginetest.Ollama, Unloaded: strings.Split("abcdefghijklmnopqrst", ""), Routes: map[string]http.HandlerFunc{
			"/api/show": func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(900 * time.Millisecond)
				_, _ = io.WriteString(w, "{}")
			},
		}}, Config{})
		if status := r.await(isReady); len(status.Models) != 21 {
			t.Errorf("%+v", status)
		}
	})
}

func TestTheStarFollowsItsEnginesListAndRemembersAContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{Dialect: enginetest.LlamaRouter, Model: "a", Unloaded: []string{"b", "gone"}, ContextTokens: 512, Slots: 3}, Config{})
		synctest.Wait() // A check that is under way would read half of each engine.
		r.engine.Reconfigure(enginetest.Config{Dialect: enginetest.LlamaRouter, Model: "b", Unloaded: []string{"a", "new"}, ContextTokens: 2048, Slots: 5})
		status := r.await(func(s mission.Status) bool { return modelNames(s) == "b a new" })
		if status.Models[0].ContextWindow != 2048 || status.Models[1].ContextWindow != 512 || status.Slots != 5 || status.ModelDetails["a"].Slots != 3 {
			t.Errorf("%+v", status)
		}
	})
}

func TestAModelHasOneNameAndAnswersToTheEnginesOwn(t *testing.T) {
	for id, want := range map[string]string{
		"/srv/private/SmolLM2-135M-Q8_0.gguf": "smollm2-135m", "someone/SmolLM2-135M-GGUF:Q4_K_M": "smollm2-135m",
	} {
		r := startScripted(t, enginetest.Config{Model: id}, Config{})
		if got := modelNames(r.await(isReady)); got != want || r.ask(questionFor(id)).Report.Model != want {
			t.Errorf("%s is called %s", id, got)
		}
	}
	r := startScripted(t, enginetest.Config{Dialect: enginetest.LlamaRouter, Model: "x-Q8_0", Unloaded: []string{"x-Q4_0"}}, Config{})
	for _, name := range []string{"x-Q4_0", "x-Q8_0"} {
		if r.ask(questionFor(name)); r.engine.LastChat().Model != name {
			t.Errorf("%s was answered by %s", name, r.engine.LastChat().Model)
		}
	}
}

// runOnce returns the first status of a Star on the engine, or why it stopped instead.
func runOnce(t *testing.T, engine enginetest.Config, config Config) (first mission.Status, err error) {
	config.EngineURL = "http://127.0.0.1"
	r := newRig(t, config)
	r.client = enginetest.New(engine).Client(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err = r.Run(ctx, func(status mission.Status) {
		if ctx.Err() == nil {
			first = status
		}
		stop()
	})
	return first, err
}

func TestNamedModelsNarrowTheListAndNothingElseGoesToACloud(t *testing.T) {
	ollama := enginetest.Config{
		Dialect: enginetest.Ollama, Model: "a:latest", Unloaded: []string{"b:1b", "c:latest", "big:120b-cloud", "renamed:latest"}, InCloud: []string{"renamed:latest"},
	}
	onlyCloud := enginetest.Config{Dialect: enginetest.Ollama, Model: "renamed", InCloud: []string{"renamed"}}
	hosted := enginetest.Config{Dialect: enginetest.Generic, Host: "203.0.113.7", Model: "a"}
	hostedMany := hosted
	hostedMany.Unloaded = []string{"b"}
	for i, c := range []struct {
		engine     enginetest.Config
		wanted     []string
		names      string
		promisesNo bool
	}{
		{ollama, nil, "a b:1b c", true},
		{ollama, []string{"c", "b:1b"}, "b:1b c", true},
		{ollama, []string{"renamed", "c"}, "c renamed", false},
		{ollama, []string{"big:120b-cloud"}, "big:120b-cloud", false},
		{ollama, []string{"a", "absent"}, "", false},
		{onlyCloud, nil, "", false},
		{hosted, nil, "a", false},
		{hostedMany, nil, "", false},
		{enginetest.Config{Dialect: enginetest.Generic, Unloaded: []string{"b"}}, nil, "", false},
		{hostedMany, []string{"b"}, "b", false},
	} {
		status, err := runOnce(t, c.engine, Config{MoreModelIDs: c.wanted})
		promisesNo := status.Retention == proto.RetentionPolicy_RETENTION_NONE && !status.RetentionUnknown
		if modelNames(status) != c.names || errors.Is(err, errModelChoice) != (c.names == "") || promisesNo != c.promisesNo ||
			c.names != "" && status.RetentionUnknown == c.promisesNo {
			t.Errorf("case %d: %+v, %v", i, status, err)
		}
	}
}

func TestTheStarFindsAnEngineThatSaysWhatItIsAndWaitsForOne(t *testing.T) {
	webServer := enginetest.Start(t, enginetest.Config{Dialect: enginetest.Generic, Routes: map[string]http.HandlerFunc{
		"/v1/models": func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" {
				t.Error("the key went to what is no engine")
			}
			_, _ = io.WriteString(w, `{"data":[{"id":"anything"}]}`)
		},
	}})
	gateway := enginetest.Start(t, enginetest.Config{Dialect: enginetest.Ollama, Routes: map[string]http.HandlerFunc{
		"/v1/models": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"data":[{"id":"auto","owned_by":"fhs"}]}`)
		},
	}})
	for i, dialect := range []enginetest.Dialect{enginetest.LlamaCPP, enginetest.LlamaRouter, enginetest.LlamaSwap, enginetest.Ollama, enginetest.LMStudio, enginetest.VLLM} {
		engine := enginetest.Start(t, enginetest.Config{Dialect: dialect})
		address := strings.TrimPrefix(engine.URL, "http://")
		r := newRig(t, Config{SearchURLs: []string{webServer.URL, gateway.URL, address}, EngineKey: "key"})
		if i == 0 {
			engine.SetDown(true)
			go func() {
				for statuses, _ := r.history(); len(statuses) == 0; statuses, _ = r.history() {
					time.Sleep(10 * time.Millisecond)
				}
				engine.SetDown(false)
			}()
		}
		r.start().ask(question("Hi", nil))
		if _, log := r.history(); engine.Chats() != 1 || !strings.Contains(log, "address="+address) || strings.Contains(log, "waiting for the engine") != (i == 0) {
			t.Errorf("dialect %d: %s", dialect, log)
		}
		r.stop()
	}
}

func TestImagesGoInlineToAModelThatReadsThem(t *testing.T) {
	withImage := func(image *proto.Image) *proto.ChatRequestMessage {
		request := question("Before after", &proto.ChatOptions{})
		request.Messages[0].Details = &proto.MessageDetails{Images: []*proto.Image{image}}
		return request
	}
	png := &proto.Image{MediaType: "image/png", Data: []byte("PNG"), Offset: 6}
	const parts = `[{"type":"text","text":"Before"},{"type":"image_url","image_url":{"url":"data:image/png;base64,UE5H"}},{"type":"text","text":" after"}]`
	for dialect, want := range map[enginetest.Dialect]string{
		enginetest.LlamaCPP: parts, enginetest.LMStudio: parts, enginetest.VLLM: parts, enginetest.Generic: parts, enginetest.Ollama: `"images":["UE5H"]`,
	} {
		cache := openCache(t)
		r := startScripted(t, enginetest.Config{Dialect: dialect, ReadsImages: true}, Config{Cache: cache})
		status := r.await(func(s mission.Status) bool { return declares(s, proto.CapabilityChatImages) })
		r.settled(withImage(png))
		if sent := r.engine.LastChat().Field("messages"); !strings.Contains(sent, want) || cache.Stats().Written != 0 ||
			!slices.Contains(status.Models[0].Capabilities, proto.ModelCapability_MODEL_CAPABILITY_VISION) {
			t.Errorf("dialect %d got %s", dialect, sent)
		}
		blind := startScripted(t, enginetest.Config{Dialect: dialect}, Config{})
		if _, err := blind.try(withImage(png)); proto.CodeOf(err) != proto.UnsupportedCapability || blind.engine.Chats() != 0 {
			t.Errorf("dialect %d without images: %v", dialect, err)
		}
	}
	r := startScripted(t, enginetest.Config{ReadsImages: true}, Config{})
	r.ask(withImage(&proto.Image{MediaType: "image/jpeg", Data: make([]byte, 2*minRequestBytes)}))
	for i, image := range []*proto.Image{
		{MediaType: "http://127.0.0.1/x#", Data: png.Data}, {MediaType: "image/png"}, {MediaType: "image/png", Data: png.Data, Offset: 99},
		{MediaType: "image/png", Data: png.Data, Offset: -1}, {MediaType: "image/png", Data: make([]byte, maxImageBytes+1)},
	} {
		if _, err := r.try(withImage(image)); proto.CodeOf(err) != proto.InvalidArguments {
			t.Errorf("image %d: %v", i, err)
		}
	}
	if args := (Config{ProjectorFile: "mmproj.gguf"}).serverConfig().Args; !strings.Contains(strings.Join(args, " "), "--mmproj mmproj.gguf") {
		t.Errorf("llama-server gets %q", args)
	}
}

func TestAModelThatTalksOrThinksBeforeItCallsIsDeclared(t *testing.T) {
	preamble := strings.SplitAfter(strings.Repeat("Let me think about where to look that up. ", 12), " ")
	for name, answer := range map[string]func(*enginetest.Reply){
		"talks": func(reply *enginetest.Reply) {
			reply.Text(preamble...)
			reply.ToolCall("a", "get_weather", `{"city":"Paris"}`)
			reply.Finish("tool_calls")
		},
		"thinks past its budget": func(reply *enginetest.Reply) {
			reply.Delta(`{"reasoning_content":"I should call get_weather, but first"}`)
			reply.Finish("length")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { startScripted(t, enginetest.Config{ToolProbe: answer}, Config{}).await(callsTools) })
		})
	}
}

func TestOneHungModelOfARouterDoesNotStopTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hung atomic.Bool
		r := startScripted(t, enginetest.Config{Dialect: enginetest.LlamaRouter, Model: "stuck", Unloaded: []string{"other"},
			Chat: func(reply *enginetest.Reply, _ enginetest.Request) { <-reply.Context().Done() },
			Routes: map[string]http.HandlerFunc{"/props": func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Query().Has("model") && hung.Load() {
					<-r.Context().Done()
				}
				_, _ = io.WriteString(w, `{"role":"router","total_slots":1}`)
			}}}, Config{})
		hung.Store(true)
		began := time.Now()
		if _, err := r.try(questionFor("stuck")); proto.CodeOf(err) != proto.UpstreamUnavailable || time.Since(began) > 15*time.Second {
			t.Errorf("%v after %s", err, time.Since(began))
		}
		r.await(func(s mission.Status) bool { return s.Ready && modelNames(s) == "other" })
	})
}
