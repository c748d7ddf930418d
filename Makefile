GOLANGCI_LINT_VERSION := v2.15.0
NFPM_VERSION := v2.48.0
ACTIONLINT_VERSION := v1.7.12
NATS_CLI_VERSION := v0.5.0
# The releases without fast batches that the fallback is tested against.
OLD_NATS_VERSIONS := v2.10.27 v2.12.15
# The last release, whose checkpoints and headers must still resume exactly.
RELEASED_COMMIT := 2dcaa6b169fc81e75810f31dc97b196eeaf7499b

VERSION ?= $(shell packaging/version.sh)
# Extra flags for go test, such as -race.
TESTFLAGS ?=
# Chooses benchmarks by name, as go test -bench does.
BENCH ?= .
# A count, since go test may report the end of a time as a failure.
FUZZTIME ?= 100000x
SOAK_FAULTS ?= 200
SOAK_HISTORIES ?= 1000000
# Property tests try the same cases at each run; 0 picks new ones.
export RAPID_SEED ?= 1

TOOLS := $(CURDIR)/.tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm
ACTIONLINT := $(TOOLS)/actionlint-$(ACTIONLINT_VERSION)/actionlint
OLD_NATS := $(OLD_NATS_VERSIONS:%=$(TOOLS)/nats-server-%/nats-server)
PROMTOOL := $(or $(shell command -v promtool),$(TOOLS)/promtool/usr/bin/promtool)
NATS_CLI := $(TOOLS)/natscli-$(NATS_CLI_VERSION)/nats
RELEASED_SR := $(TOOLS)/sr-$(RELEASED_COMMIT)/sr
ALL_TAGS := integration,soak

# Tests that mostly wait run side by side, however few the cores. Results are not
# cached, because go test cannot see what goes into a binary that a test builds.
GO_TEST := go test -count=1 -parallel 8 $(TESTFLAGS)

.PHONY: build packages test lint integration bench soak fuzz clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/sr ./cmd/sr

# RPMs, .debs, archives and checksums, in dist/.
packages: $(NFPM)
	NFPM='$(NFPM)' VERSION='$(VERSION)' packaging/build.sh

test:
	$(GO_TEST) -timeout 20m ./...

lint: $(GOLANGCI_LINT) $(ACTIONLINT)
	@unformatted=$$("$$(go env GOROOT)/bin/gofmt" -l .) && test -z "$$unformatted" || \
		{ echo "needs gofmt: $$unformatted"; exit 1; }
	go vet -tags $(ALL_TAGS) ./...
	$(GOLANGCI_LINT) run --build-tags $(ALL_TAGS) ./...
	$(ACTIONLINT) .github/workflows/*.yml

# Tests against outside programs. They are named TestIntegration* and carry the build tag.
integration: $(NATS_CLI) $(OLD_NATS) $(PROMTOOL) $(RELEASED_SR)
	NATS_CLI=$(NATS_CLI) PROMTOOL=$(PROMTOOL) OLD_NATS_SERVERS='$(OLD_NATS)' RELEASED_SR=$(RELEASED_SR) \
		$(GO_TEST) -timeout 30m -tags integration -run '^TestIntegration' ./...

# One package at a time, so that each has the machine to itself.
bench: $(OLD_NATS)
	OLD_NATS_SERVERS='$(OLD_NATS)' go test -p 1 -timeout 2h -run '^$$' -bench '$(BENCH)' $(TESTFLAGS) ./...

soak:
	$(GO_TEST) -timeout 3h -v -run '^TestHistories$$' ./internal/jetstream/sim -histories $(SOAK_HISTORIES) -first $(or $(SEED),1)
	$(GO_TEST) -timeout 3h -v -tags soak -run '^TestSoak' ./e2e -faults $(SOAK_FAULTS) -seed $(or $(SEED),0)

# go test fuzzes one target at a time.
fuzz:
	@set -e; for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

clean:
	rm -rf bin dist $(TOOLS)

$(TOOLS)/golangci-lint-%/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

$(TOOLS)/nats-server-%/nats-server:
	GOBIN=$(@D) go install github.com/nats-io/nats-server/v2@$*

$(TOOLS)/sr-%/sr:
	@git cat-file -e '$*^{commit}' 2>/dev/null || \
		{ echo "the released commit $* is not in this clone; if it is shallow, run: git fetch --unshallow" >&2; exit 1; }
	rm -rf $(@D)
	mkdir -p $(@D)/source
	git archive $* | tar -x -C $(@D)/source
	cd $(@D)/source && go build -buildvcs=false -o $@ ./cmd/sr
	rm -rf $(@D)/source

$(TOOLS)/natscli-%/nats:
	GOBIN=$(@D) go install github.com/nats-io/natscli/nats@$*

$(TOOLS)/nfpm-%/nfpm:
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$*

$(TOOLS)/actionlint-%/actionlint:
	GOBIN=$(@D) go install github.com/rhysd/actionlint/cmd/actionlint@$*

# Unpacked rather than installed, which would start a server. Before Debian 13 it is in the package prometheus.
$(TOOLS)/promtool/usr/bin/promtool:
	mkdir -p $(TOOLS)/promtool
	cd $(TOOLS)/promtool && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } && dpkg-deb -x *.deb .
