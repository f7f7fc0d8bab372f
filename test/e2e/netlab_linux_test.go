package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

// lab is a small internet of network namespaces, with no way out of it. Its public addresses are
// from a range that is reserved for examples.
type lab struct {
	t        *testing.T
	internet *segment
	// defaultTrust is given to each new machine.
	defaultTrust bool
}

// segment is a switch. Its gateway is the namespace that holds it.
type segment struct {
	gateway *labHost
	prefix  string
	hosts   int
}

// labHost is a machine with a network of its own.
type labHost struct {
	*machine
	namespace, ip string
}

// newLab is for a test that mostly waits, and so runs beside others.
func newLab(t *testing.T) *lab {
	t.Helper()
	t.Parallel()
	return newSerialLab(t)
}

func newSerialLab(t *testing.T) *lab {
	t.Helper()
	// go test shows no skip unless asked to, so leaving these tests out has to be a choice.
	if os.Getenv("FHSNODE_SKIP_NETNS") != "" {
		t.Skip("FHSNODE_SKIP_NETNS is set")
	} else if os.Geteuid() != 0 {
		t.Fatal("this test makes network namespaces: run it as root, or set FHSNODE_SKIP_NETNS=1 to leave such tests out")
	}
	l := &lab{t: t}
	// It forwards nothing, so a packet for a private address vanishes.
	l.internet = newSegment(l.newHost(), "198.51.100.")
	l.internet.gateway.sh("echo 0 >/proc/sys/net/ipv4/ip_forward")
	return l
}

func (l *lab) newHost() *labHost {
	l.t.Helper()
	h := &labHost{machine: newMachine(l.t)}
	h.namespace, h.defaultTrust = filepath.Base(h.dir), l.defaultTrust
	h.prefix = []string{"ip", "netns", "exec", h.namespace}
	mustRun(l.t, "ip", "netns", "add", h.namespace)
	l.t.Cleanup(func() { mustRun(l.t, "ip", "netns", "delete", h.namespace) })
	h.sh("ip link set lo up")
	return h
}

func mustRun(tb testing.TB, program string, args ...string) string {
	tb.Helper()
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		tb.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

func (h *labHost) sh(format string, args ...any) string {
	h.tb.Helper()
	return mustRun(h.tb, "ip", "netns", "exec", h.namespace, "sh", "-ec", fmt.Sprintf(format, args...))
}

func newSegment(gateway *labHost, prefix string) *segment {
	gateway.sh("ip link add switch up type bridge mcast_snooping 0; ip addr add %s1/24 dev switch", prefix)
	return &segment{gateway: gateway, prefix: prefix, hosts: 1}
}

// host plugs a new machine into the segment.
func (l *lab) host(on *segment) *labHost {
	l.t.Helper()
	h := l.newHost()
	on.hosts++
	h.ip = fmt.Sprint(on.prefix, on.hosts)
	on.gateway.sh("ip link add port%d up master switch type veth peer name eth0 netns %s", on.hosts, h.namespace)
	h.sh("ip addr add %s/24 dev eth0; ip link set eth0 up; ip route add default via %s1", h.ip, on.prefix)
	return h
}

// A cone NAT gives a socket one outside port, whomever it sends to. A symmetric one gives it a new
// port for each peer, which no hole punch can guess.
const (
	coneNAT      = "masquerade"
	symmetricNAT = "masquerade fully-random"
)

// home makes a LAN behind a router that lets nothing in unasked.
func (l *lab) home(nat string) *segment {
	l.t.Helper()
	router := l.host(l.internet)
	router.sh(`echo 1 >/proc/sys/net/ipv4/ip_forward; nft -f - <<END
table ip router {
	chain forwarded { type nat hook prerouting priority dstnat; }
	chain outward { type nat hook postrouting priority srcnat; oifname eth0 %s; }
	chain own { type filter hook input priority filter; iifname eth0 ct state new drop; }
}
END`, nat)
	return newSegment(router, fmt.Sprintf("192.168.%d.", l.internet.hosts))
}

// firewall drops whatever comes unasked.
func (h *labHost) firewall() {
	h.sh(`nft 'table ip firewall { chain own { type filter hook input priority filter; iifname eth0 ct state new drop; }; }'`)
}

// inside opens a socket in the host's namespace.
func inside[Socket any](h *labHost, open func() (Socket, error)) (socket Socket, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // The thread ends with the goroutine, so nothing else runs in that namespace.
		var namespace *os.File
		if namespace, err = os.Open("/run/netns/" + h.namespace); err != nil {
			return
		}
		defer func() { _ = namespace.Close() }()
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}

func (h *labHost) httpClient() *http.Client {
	return &http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
			return inside(h, func() (net.Conn, error) { return net.Dial(network, addr) })
		},
	}}
}

// engine runs a scripted engine that gives this answer on the host's loopback, and returns its URL.
func (h *labHost) engine(answer ...string) string {
	h.tb.Helper()
	return h.serve("127.0.0.1:0", enginetest.New(enginetest.Config{Chat: enginetest.Say(answer...)}))
}

// serve runs an HTTP server on the host until the test ends, and returns its URL.
func (h *labHost) serve(addr string, handler http.Handler) string {
	h.tb.Helper()
	listener, err := inside(h, func() (net.Listener, error) { return net.Listen("tcp4", addr) })
	if err != nil {
		h.tb.Fatal(err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: patience}
	go func() { _ = server.Serve(listener) }()
	h.tb.Cleanup(func() { _ = server.Close() })
	return "http://" + listener.Addr().String()
}

// star starts a Star that says hello, on its default addresses, and waits until it takes missions.
func (h *labHost) star(args ...string) *process {
	h.tb.Helper()
	p := h.start(append([]string{"--type", "star", "--engine-url", h.engine("hello")}, args...)...)
	p.await("ready for missions")
	if strings.Contains(strings.Join(args, " "), "--bootstrap") {
		p.await("joined the swarm")
	}
	return p
}

// mustGreet asks the swarm from the command line.
func (h *labHost) mustGreet(args ...string) {
	h.tb.Helper()
	if got := h.output(append([]string{"ask", "hi"}, args...)...); got != "hello" {
		h.tb.Errorf("the answer is %q", got)
	}
}
