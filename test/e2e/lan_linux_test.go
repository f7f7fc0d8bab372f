package e2e

import (
	"strings"
	"testing"
)

func TestLANDiscoveryJoinsOnlyThoseThatAskForIt(t *testing.T) {
	lab := newLab(t)
	home := lab.home(coneNAT)
	bystander := lab.host(home)
	// It counts what the bystander sends to find peers or a router: mDNS, UPnP and NAT-PMP.
	bystander.sh(`nft 'table inet watch { chain sent { type filter hook output priority filter; udp dport { 5353, 1900, 5351 } counter; }; }'`)
	aloof := bystander.star("--listen", "/ip4/0.0.0.0/tcp/4002/ws")

	star, desk := lab.host(home).star("--lan"), lab.host(home)
	desk.sh("ip link set eth0 mtu 1200") // Too small for IPv6, which the machine then lacks.
	desk.start("--type", "bootstrap", "--lan").await("joined the swarm")
	desk.mustGreet("--provider", "any")
	if listed := desk.output("peers", "--json"); !strings.Contains(listed, star.did()) || strings.Contains(listed, aloof.did()) {
		t.Errorf("the swarm is %s", listed)
	}
	if counted := bystander.sh("nft list table inet watch"); !strings.Contains(counted, "packets 0 ") {
		t.Errorf("a node that was not told to has looked around:\n%s", counted)
	}
}

func TestTheJoinLineWorksOnAnotherMachine(t *testing.T) {
	lab := newLab(t)
	home := lab.home(coneNAT)
	box := lab.host(home)
	box.sh(`for bridge in docker0:172.17.0.1 guests:10.0.3.1; do
		ip link add ${bridge%%:*} up type bridge; ip addr add ${bridge#*:}/24 dev ${bridge%%:*}
	done`)
	addr := box.star("--listen", "/ip4/0.0.0.0/tcp/4002/ws").addr()
	if !strings.HasPrefix(addr, "/ip4/"+box.ip+"/") {
		t.Fatalf("the line gives %s", addr)
	}
	lab.host(home).mustGreet("--bootstrap", addr)
}

func TestTwoMachinesOnALANNameAFirewall(t *testing.T) {
	lab := newLab(t)
	home := lab.home(coneNAT)
	server, desk := lab.host(home), lab.host(home)
	server.firewall()
	hub := server.start("--type", "bootstrap").addr()
	star := desk.start("--type", "star", "--engine-url", desk.engine("hello"), "--bootstrap", hub)
	lab.host(home).mustDiagnose("firewall", "--bootstrap", hub)
	star.await("cannot join yet.*does not answer.*firewall")
	server.sh("nft flush ruleset")
	star.await("joined the swarm")
}

func TestTwoMachinesOnALANNameAWrongAddress(t *testing.T) {
	lab := newLab(t)
	home := lab.home(coneNAT)
	hub, desk := lab.host(home).start("--type", "bootstrap").addr(), lab.host(home)
	const containers = "/ip4/172.17.0.2/tcp/4002/ws"
	lab.host(home).star("--bootstrap", hub, "--announce", containers).await("the announced address is neither.*" + containers)
	desk.fails("at "+containers, "ask", "hi", "--bootstrap", hub)
	desk.mustDiagnose("announces "+containers, "--bootstrap", hub)
}

func TestTwoMachinesOnALANNameAnUntrustedCertificate(t *testing.T) {
	lab := newLab(t)
	home := lab.home(coneNAT)
	server, desk := lab.host(home), lab.host(home)
	server.env = labCertificate(server.machine)
	hub := server.start("--type", "bootstrap").addr()
	desk.mustDiagnose("certificate is not trusted", "--bootstrap", hub)
	desk.start("--type", "bootstrap", "--bootstrap", hub).await("cannot join yet.*certificate is not trusted.*--tls-ca")
}
