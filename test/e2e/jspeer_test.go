package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	endian "encoding/binary"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// jsMission is a chat, or with Tool a tool call, for the peer in test/jspeer.
type jsMission struct {
	Prompt    string          `json:"prompt,omitempty"`
	Tools     json.RawMessage `json:"tools,omitempty"`
	Tool      string          `json:"tool,omitempty"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
}

// jsOutcome is what that peer made of the frames, each of which it has verified.
type jsOutcome struct {
	Frames      []string
	Text, Error string
	Calls       []struct {
		Name      string
		Arguments any
	}
	Result struct {
		jsVector
		Results []jsVector
	}
}

type jsVector struct{ Key, EmbedB64 string }

func TestJSPeerCompletesRealMissions(t *testing.T) {
	needsModel(t)
	for _, transport := range []string{"ws", "tls/ws"} {
		t.Run(transport, func(t *testing.T) {
			m := newMachine(t)
			m.env = labCertificate(m)
			listen := "/ip4/127.0.0.1/tcp/0/" + transport
			hub := m.start("--type", "bootstrap", "--listen", listen).addr()
			if !strings.Contains(hub, "/"+transport+"/p2p/") {
				t.Fatalf("the bootstrap node listens on %s", hub)
			}
			star := m.start("--type", "star", "--listen", listen, "--bootstrap", hub, "--model", model.Demo)
			satellite := m.start("--type", "satellite", "--listen", listen, "--bootstrap", hub, "--model", model.Demo)
			star.await("ready for missions")
			satellite.await("ready for missions")

			got := runJSPeer(m, hub, []jsMission{
				{Prompt: "What is the capital of France? Answer in one short sentence."},
				{Tool: "runHiddenEmbed", Arguments: json.RawMessage(`{"key":"one","text":"cat"}`)},
				{Tool: "runHiddenEmbed", Arguments: json.RawMessage(`{"items":[{"key":"10","text":"cat"},{"key":"9","text":"parliament"}]}`)},
				{Tool: "runHiddenEmbed", Arguments: json.RawMessage(`{"key":"one","text":"cat","dim":7}`)},
			})
			chat, single, batch, refused := got[0], got[1].Result, got[2].Result.Results, got[3]
			order := []string{"handshakeAck", "dispatchAck", "chatDelta", "chatCompleted"}
			frames := slices.DeleteFunc(chat.Frames, func(frame string) bool { return frame == "ping" })
			if !slices.Equal(slices.Compact(frames), order) || strings.TrimSpace(chat.Text) == "" {
				t.Errorf("chat gave %+v", chat)
			}
			if single.Key != "one" || len(batch) != 2 || batch[0].Key != "10" || batch[1].Key != "9" {
				t.Fatalf("runHiddenEmbed gave %+v and %+v", got[1], got[2])
			}
			if same, other := single.dot(t, batch[0]), single.dot(t, batch[1]); math.Abs(same-1) > 0.005 || other > 0.99 {
				t.Errorf("cat times cat is %f, and times parliament %f", same, other)
			}
			if !strings.HasPrefix(refused.Error, "UNSUPPORTED_CAPABILITY: ") {
				t.Errorf("a wrong dim gave %+v", refused)
			}
		})
	}
}

// JavaScript moves keys that are array indexes to the front, in numeric order, before the peer
// checks a signature. 4294967295 and 01 are not indexes.
func TestJSPeerVerifiesMapKeysInJavaScriptOrder(t *testing.T) {
	const arguments = `{"b":1,"10":2,"9":{"z":[{"20":true,"3":false}],"4294967295":0,"4294967294":"","01":1.5,"":"é","0":-1},"a":{}}`
	m := newMachine(t)
	engine := enginetest.Start(t, enginetest.Config{CallsTools: true, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.ToolCall("call-1", "rank", arguments)
		reply.Finish("tool_calls")
	}})
	star := m.node("star", "--engine-url", engine.URL)

	tools := `[{"name":"rank","inputSchema":{"type":"object","properties":{"b":{"type":"number"},"10":{"type":"number"},"9":{"type":"object"}}}}]`
	got := runJSPeer(m, star.addr(), []jsMission{{Prompt: "Rank them.", Tools: json.RawMessage(tools)}})[0]
	var want any
	if err := json.Unmarshal([]byte(arguments), &want); err != nil {
		t.Fatal(err)
	}
	if len(got.Calls) != 1 || got.Calls[0].Name != "rank" || !reflect.DeepEqual(got.Calls[0].Arguments, want) || got.Text != "" {
		t.Errorf("got %+v, want one call with %s", got, arguments)
	}
}

// js-libp2p opens at most 64 streams to a peer and never closes its side, so the Star must free them.
func TestJSPeerDoesNotRunOutOfStreams(t *testing.T) {
	m := newMachine(t)
	engine := enginetest.Start(t, enginetest.Config{Slots: 32, Chat: enginetest.Say("\uFEFFone", "\uFEFF", " two")})
	star := m.node("star", "--engine-url", engine.URL)

	round := slices.Repeat([]jsMission{{Prompt: "Count."}}, 24)
	for i, got := range runJSPeer(m, star.addr(), round, round, round) {
		// A string that starts with U+FEFF loses it in JavaScript's decoder, and the signature with it.
		if strings.ReplaceAll(got.Text, "\uFEFF", "") != "one two" || got.Error != "" {
			t.Errorf("mission %d gave %+v", i+1, got)
		}
	}
}

// runJSPeer joins the swarm and runs the rounds in turn, the missions of each together.
func runJSPeer(m *machine, bootstrap string, rounds ...[]jsMission) []jsOutcome {
	m.tb.Helper()
	if testing.Short() {
		m.tb.Skip("needs Node.js")
	}
	plan, err := json.Marshal(map[string]any{"descriptors": descriptorSet(m.tb), "bootstrap": bootstrap, "rounds": rounds})
	if err != nil {
		m.tb.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(m.tb.Context(), patience)
	defer cancel()
	var stderr bytes.Buffer
	peer := exec.CommandContext(ctx, "node", "../jspeer/main.js")
	peer.Env, peer.Stdin, peer.Stderr = append(os.Environ(), m.env...), bytes.NewReader(plan), &stderr
	report, err := peer.Output()
	if err != nil {
		m.tb.Fatalf("test/jspeer, which make test sets up: %v\n%s", err, &stderr)
	}
	var outcomes []jsOutcome
	if err := json.Unmarshal(report, &outcomes); err != nil || len(outcomes) != len(slices.Concat(rounds...)) {
		m.tb.Fatalf("test/jspeer printed %s (%v)", report, err)
	}
	return outcomes
}

// descriptorSet encodes our .proto files, each after those that it imports.
func descriptorSet(tb testing.TB) []byte {
	tb.Helper()
	var set descriptorpb.FileDescriptorSet
	for _, file := range []protoreflect.FileDescriptor{
		proto.File_value_proto, proto.File_options_proto, proto.File_beacon_proto, proto.File_gossip_proto, proto.File_stream_proto,
	} {
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	}
	encoded, err := protobuf.Marshal(&set)
	if err != nil {
		tb.Fatal(err)
	}
	return encoded
}

// labCertificate makes the one self-signed certificate that all nodes of a galaxIA lab share,
// and returns the variables that name it there.
func labCertificate(m *machine) []string {
	m.tb.Helper()
	certFile, keyFile := nodetest.Certificate(m.tb, time.Hour)
	return []string{"TLS_CERT_PATH=" + certFile, "TLS_KEY_PATH=" + keyFile, "NODE_EXTRA_CA_CERTS=" + certFile}
}

func (v jsVector) dot(tb testing.TB, other jsVector) (sum float64) {
	tb.Helper()
	var vectors [2][576]float32 // SmolLM2's width
	for i, text := range []string{v.EmbedB64, other.EmbedB64} {
		raw, _ := base64.StdEncoding.DecodeString(text)
		if size, err := endian.Decode(raw, endian.LittleEndian, &vectors[i]); err != nil || size != len(raw) {
			tb.Fatalf("a vector has %d bytes", len(raw))
		}
	}
	for i, x := range vectors[0] {
		sum += float64(x * vectors[1][i])
	}
	return sum
}
