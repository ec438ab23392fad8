version: "2"

run:
  tests: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - makezero
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        core:
          files: ["**/windows/*.go", "**/killer/*.go", "**/internal/fleet/*.go", "**/internal/plan/*.go"]
          deny:
            - {pkg: k8s.io/client-go, desc: only kube talks to the cluster}
            - {pkg: cloud.google.com, desc: only gcp talks to Google}
            - {pkg: github.com/aws, desc: only aws talks to AWS}
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep)$', msg: the clock is passed in}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - {linters: [forbidigo], path-except: '^(windows|killer|internal/(fleet|plan))/'}
      - {linters: [forbidigo], path: '_test\.go$'}

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
