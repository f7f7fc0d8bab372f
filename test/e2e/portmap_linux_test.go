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
	"testing"
)

func TestPortMapOpensAWayIn(t *testing.T) {
	lab := newLab(t)
	home := lab.home(symmetricNAT)
	serveUPnP(t, home)
	addr := lab.host(home).star("--port-map").await(`the router forwards a port.* bootstrap=(\S+)`)
	if !strings.HasPrefix(addr, "/ip4/"+home.gateway.ip+"/") {
		t.Fatalf("the address outside is %s", addr)
	}
	lab.host(lab.internet).mustGreet("--bootstrap", addr)
}

const upnpService = "urn:schemas-upnp-org:service:WANIPConnection:1"

// serveUPnP makes the home's router forward ports on request.
func serveUPnP(t *testing.T, home *segment) {
	t.Helper()
	control := http.NewServeMux()
	control.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<root xmlns="urn:schemas-upnp-org:device-1-0"><device><serviceList><service><serviceType>`+
			upnpService+`</serviceType><controlURL>/</controlURL></service></serviceList></device></root>`)
	})
	control.HandleFunc("POST /", home.gateway.answerUPnP)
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
}

func (h *labHost) answerUPnP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Add *struct {
			NewProtocol, NewInternalClient   string
			NewExternalPort, NewInternalPort int
		} `xml:"Body>AddPortMapping"`
	}
	err := xml.NewDecoder(r.Body).Decode(&request)
	if add := request.Add; err == nil && add != nil {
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
