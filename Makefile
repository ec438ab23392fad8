# Run "make help" for the targets.

VERSION   ?= $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' chart/Chart.yaml)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
IMAGE     ?= node-recycler
ENGINE    ?= $(firstword $(foreach engine,docker podman buildah,$(shell command -v $(engine))) docker)
FUZZTIME  ?= 1m

# Each new combination of flags compiles the cloud SDKs again, so every target
# and the Dockerfile share this one. Only the race detector needs another.
export CGO_ENABLED := 0
export GOFLAGS := $(strip $(filter-out -trimpath,$(GOFLAGS) $(if $(GOFLAGS),,$(shell go env GOFLAGS 2>/dev/null))) -trimpath)

# Without these, the cloud SDKs contact a real metadata server or AWS STS.
export GCE_METADATA_HOST := 127.0.0.1:1
export AWS_EC2_METADATA_DISABLED := true
export AWS_ENDPOINT_URL_STS := http://127.0.0.1:1

# The property tests try the same cases in every run. With 0, they try new ones.
export RAPID_SEED ?= 1

export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: build test test-quick lint bench soak fuzz dist dist-test image image-test help

build: ## Build ./node-recycler
	go build -ldflags "-X node-recycler/internal/cli.version=$(VERSION)" -o node-recycler .

test: ## Run every test with the race detector, first installing what they need into .tools/
	@hack/tools.sh install test
	@hack/test.sh; status=$$?; hack/tools.sh report test && exit $$status

test-quick: ## Run every test that needs no other program, without the race detector
	@go mod download
	HTTPS_PROXY=http://127.0.0.1:1 go test -short -vet=off ./...

lint: ## Run gofmt, go vet and golangci-lint
	@hack/tools.sh require lint
	@files=$$(find . -name '.?*' -prune -o -name '*.go' -exec gofmt -l {} +) && test -z "$$files" || { echo "Run gofmt -w on:" $$files; exit 1; }
	go vet ./...
	env golangci-lint run

bench: ## Measure the binary against a real API server, and failed requests on real nodes
	@hack/tools.sh require bench
	go mod download
	go test -count=1 -p 1 -timeout 60m -run '^$$' -bench . -benchtime 1x ./internal/sim ./e2e/bench ./e2e/realnodes
	@hack/tools.sh report bench

soak: ## Check the promises in 10,000 simulated clusters
	go test ./internal/sim -run TestPromises -seeds 10000 -timeout 60m

fuzz: ## Run each fuzz test for FUZZTIME
	@grep -rHo --include='*_test.go' --exclude-dir='.?*' '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ name; do \
		echo "==> $$name"; go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) || exit; done

dist: ## Put archives for PLATFORMS, the chart and checksums in dist/
	@hack/tools.sh require dist
	hack/dist.sh $(VERSION) $(PLATFORMS)

dist-test: override PLATFORMS = $(shell go env GOHOSTOS)/$(shell go env GOHOSTARCH)
dist-test: dist ## Run the demo from this machine's archive, and from go install in a fresh clone
	hack/dist-test.sh $(VERSION)

image: ## Build IMAGE:VERSION with docker, podman or buildah, for IMAGE_PLATFORM if that is set
	$(ENGINE) build $(if $(IMAGE_PLATFORM),--platform $(IMAGE_PLATFORM)) --build-arg VERSION=$(VERSION) -t $(IMAGE):$(VERSION) .

image-test: ## Build the Dockerfile offline with buildah, as root, and run the result
	hack/image-test.sh $(VERSION)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-11s %s\n", $$1, $$2 }' Makefile
