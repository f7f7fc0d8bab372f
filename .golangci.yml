version: "2"

run:
  tests: true
  timeout: 20m
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - fatcontext
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - gocognit
    - intrange
    - makezero
    - mirror
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    gocognit:
      min-complexity: 35
    nolintlint:
      require-explanation: true
      require-specific: true
    sloglint:
      no-global: default # loggers come from a Config
      static-msg: true
  exclusions:
    generated: strict
    presets:
      - std-error-handling # Close, Flush, os.Remove and printing
    paths:
      - node_modules
    rules:
      - path: _test\.go
        linters: [gocognit, unparam, bodyclose]
      - linters: [revive]
        text: "^unused-parameter"

formatters:
  enable:
    - gofmt
    - goimports
  exclusions:
    generated: strict

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
