version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
      # A directive may be needed under one build tag or platform only.
      allow-unused: true
    testifylint:
      disable:
        - float-compare
        - require-error
  exclusions:
    rules:
      # A test's deferred Close is only tidying up.
      - path: _test\.go
        linters: [errcheck]
        source: '^\s*defer '

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
