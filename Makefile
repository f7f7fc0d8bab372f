# Each target sets up what it needs (scripts/setup.sh). See docs/development.md.

SHELL := bash

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PREFIX ?= $(HOME)/.local
PACKAGES ?= ./...
BENCH ?= .

# Debian keeps ip and nft in sbin, which is not on an ordinary user's PATH.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin
export FHSNODE_TEST_PYTHON := $(CURDIR)/.tools/venv/bin/python

.PHONY: build demo install test test-tools race lint bench soak simulate generate release check-install clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/ ./cmd/fhsnode

demo: build
	@scripts/setup.sh llama
	bin/fhsnode demo

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/fhsnode '$(DESTDIR)$(PREFIX)/bin/'

test-tools:
	@scripts/setup.sh llama jspeer python system

test: test-tools
	go test -timeout 30m $(TESTFLAGS) $(PACKAGES)

race:
	go test -timeout 30m -race -short $(TESTFLAGS) $(PACKAGES)

lint:
	@scripts/setup.sh golangci-lint
	go vet $(PACKAGES)
	golangci-lint run $(PACKAGES)

# One package at a time, so that no benchmark shares its cores with another.
bench: test-tools
	@[[ -n $$FHSNODE_BENCH_ONNX ]] || scripts/setup.sh onnx
	@[[ -n $$FHSNODE_BENCH_PYTHON ]] || ! grep -qs avx512_bf16 /proc/cpuinfo || scripts/setup.sh torch
	@[[ -n $$FHSNODE_BENCH_LITELLM ]] || scripts/setup.sh litellm
	FHSNODE_BENCH_LITELLM=$${FHSNODE_BENCH_LITELLM:-$$PWD/.tools/litellm/bin/litellm} \
	FHSNODE_BENCH_ONNX=$${FHSNODE_BENCH_ONNX:-$$PWD/.tools/onnx/bin/python} \
	FHSNODE_BENCH_PYTHON=$${FHSNODE_BENCH_PYTHON:-$$PWD/.tools/conda/torch/bin/python} \
	FHSNODE_BENCH_LLAMA=$${FHSNODE_BENCH_LLAMA:-llama-server} \
	go test -timeout 60m -p 1 -run '^$$' -bench '$(BENCH)' $(TESTFLAGS) $(PACKAGES)

soak: test-tools
	go test -v -timeout 40m -run 'TestSoak$$' ./test/e2e -soak 20m

simulate:
	go test -v -timeout 60m -run TestASwarmSurvives ./test/survival -nodes 100 -fault 'at once'

generate:
	@scripts/setup.sh buf
	cd proto && buf generate
	go generate ./...

release:
	@scripts/setup.sh nfpm
	scripts/release.sh '$(VERSION)'

check-install:
	@scripts/setup.sh llama
	scripts/check-install.sh

clean:
	rm -rf bin dist .tools test/jspeer/node_modules
