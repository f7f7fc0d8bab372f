package e2e

import (
	"encoding/xml"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fhsnode/fhsnode/node"
)

func TestPortMapOpensAWayIn(t *testing.T) {
	lab := newLab(t)
	home := lab.home(symmetricNAT)
	router := serveUPnP(t, home)
	star := lab.host(home).star("--port-map")
	addr := star.await(`the router forwards a port.* bootstrap=(\S+)`)
	if !strings.HasPrefix(addr, "/ip4/"+home.gateway.ip+"/") {
		t.Fatalf("the address outside is %s", addr)
	}
	lab.host(lab.internet).mustGreet("--bootstrap", addr)
	star.stop()
	if added, deleted := router.added.Load(), router.deleted.Load(); added < 2 || deleted != 2 {
		t.Errorf("%d mappings were asked for and %d were deleted, of one for TCP and one for UDP", added, deleted)
	}
}

func TestATokenHoldsTheForwardedPort(t *testing.T) {
	lab := newDefaultLab(t)
	home := lab.home(symmetricNAT)
	serveUPnP(t, home)
	// A member on the same LAN makes the LAN's address the Star's best one.
	pi := lab.host(home)
	token := pi.output("invite")
	pi.start("--type", "bootstrap").addr()
	box := lab.member(home, token)
	box.env = nil
	box.llamaCPP("hello")
	box.provider("--type", "star", "--port-map").await("the router forwards a port")
	// A node tells invite its addresses once a second.
	eventually(t, "a token with the router's address", func() bool {
		token = box.output("invite")
		parsed, err := node.ParseToken(token)
		return err == nil && strings.Contains(strings.Join(parsed.Addrs(), " "), "/ip4/"+home.gateway.ip+"/")
	})
	lab.member(lab.internet, token).awaitAnswer("hello")
}

// upnpRouter counts the requests that change its mappings.
type upnpRouter struct {
	*labHost
	added, deleted atomic.Int32
}

const upnpService = "urn:schemas-upnp-org:service:WANIPConnection:1"

// serveUPnP makes the home's router forward ports on request.
func serveUPnP(t *testing.T, home *segment) *upnpRouter {
	t.Helper()
	router, control := &upnpRouter{labHost: home.gateway}, http.NewServeMux()
	control.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<root xmlns="urn:schemas-upnp-org:device-1-0"><device><serviceList><service><serviceType>`+
			upnpService+`</serviceType><controlURL>/</controlURL></service></serviceList></device></root>`)
	})
	control.HandleFunc("POST /", router.answer)
	location := home.gateway.serve(home.prefix+"1:0", control)

	searches, err := inside(home.gateway, func() (*net.UDPConn, error) {
		device, err := net.InterfaceByName("switch")
		if err != nil {
			return nil, err
		}
		return net.ListenMulticastUDP("udp4", device, &net.UDPAddr{IP: net.IPv4(239, 255, 255, 250), Port: 1900})
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = searches.Close() })
	go func() {
		sought := regexp.MustCompile(`(?m)^ST: \S+`)
		for search := make([]byte, 1500); ; {
			size, from, err := searches.ReadFrom(search)
			if err != nil {
				return
			}
			_, _ = searches.WriteTo(fmt.Appendf(nil, "HTTP/1.1 200 OK\r\n%s\r\nUSN: uuid:router\r\nLOCATION: %s\r\n\r\n", sought.Find(search[:size]), location), from)
		}
	}()
	return router
}

func (h *upnpRouter) answer(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Add *struct {
			NewProtocol, NewInternalClient   string
			NewExternalPort, NewInternalPort int
		} `xml:"Body>AddPortMapping"`
		Delete *struct{} `xml:"Body>DeletePortMapping"`
	}
	err := xml.NewDecoder(r.Body).Decode(&request)
	if request.Delete != nil {
		h.deleted.Add(1)
	}
	if add := request.Add; err == nil && add != nil {
		h.added.Add(1)
		rule := fmt.Sprintf("add rule router forwarded iifname eth0 %s dport %d dnat to %s:%d",
			strings.ToLower(add.NewProtocol), add.NewExternalPort, add.NewInternalClient, add.NewInternalPort)
		err = exec.Command("ip", "netns", "exec", h.namespace, "nft", rule).Run()
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	// One reply suits every action, since a client reads only the fields that it expects.
	_, _ = io.WriteString(w, `<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><Response><NewRSIPAvailable>0</NewRSIPAvailable>`+
		`<NewNATEnabled>1</NewNATEnabled><NewExternalIPAddress>`+h.ip+`</NewExternalIPAddress></Response></Body></Envelope>`)
}
