# The demo and the tests share one quick build. Whatever ships or is measured is built like the image.
ifeq ($(origin PROFILE),undefined)
PROFILE = dist
demo test test-full test-matrix test-build: PROFILE = quick
endif
KEEP ?=
ARGS ?=
CARGO_TARGET_DIR ?= target

HOST = $(shell rustc --print host-tuple)
BIN = $(CARGO_TARGET_DIR)/$(HOST)/$(if $(filter dev test,$(PROFILE)),debug,$(PROFILE))
TOOLS = $(or $(TESTBED_TOOLS),target/tools)/bin
SCRIPTS = .ci/run $(wildcard scripts/*) $(shell find testbed tests -name '*.sh')

# Any profile's build can end a cluster, so none is made for the purpose.
ANY_TESTBED = $(firstword $(wildcard $(BIN)/testbed $(CARGO_TARGET_DIR)/$(HOST)/*/testbed))

# Cargo merges features across the packages that it is asked for. Always asking for the whole workspace lets
# every target share one build of the dependencies.
CARGO_FLAGS = --workspace --profile $(PROFILE)

.PHONY: help build image release demo bench down test test-full test-matrix test-build lint crds alerts chart

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile
	@echo '  PROFILE=dev builds faster than the defaults: quick for the demo and the tests, and dist for the rest.'

build: ## Build the operator and the test cluster's command
	@scripts/setup build
	cargo build $(CARGO_FLAGS)

image: build ## Write the operator's image to target/image.tar, without Docker
	@mkdir -p target
	$(BIN)/testbed image $(BIN)/static-pod-operator

release: build ## Push the image to IMAGE=REPOSITORY, and write install.yaml and the chart into target/published
	scripts/release target/published linux-$(if $(filter aarch64%,$(HOST)),arm64,amd64)=$(BIN)/static-pod-operator

# It builds for itself: in `make demo image`, one shared prerequisite would be built under one profile only.
demo: ## Roll a static pod across three nodes, real if possible; KEEP=1 leaves them running
	@scripts/setup build
	cargo build $(CARGO_FLAGS)
	@scripts/demo $(BIN)/testbed $(if $(filter-out 0,$(KEEP)),--keep)

bench: image ## Measure speed and scale; ARGS names scenarios, or --help
	@scripts/setup cluster
	@scripts/as-root 'to make the namespaces of the test cluster' $(BIN)/testbed bench $(ARGS)

down: ## Remove the cluster that `make demo KEEP=1` left running
	@$(or $(ANY_TESTBED),cargo run --package testbed --) down

test: ## Run every test but the long ones; ARGS goes to cargo test
	@scripts/setup build cluster test
	scripts/test $(PROFILE) $(ARGS)

test-full: export SIMULATOR_SEEDS ?= 100000
test-full: ## Run the long tests too, and more seeds; ARGS='-- --ignored' runs only the long tests
	@scripts/setup build cluster test full
	@scripts/build-released
	LONG_TESTS=1 scripts/test $(PROFILE) $(ARGS)
	$(if $(ARGS),,scripts/test-matrix $(PROFILE))
	$(if $(ARGS),,scripts/check-package --install)

test-matrix: ## Run the main tests on older Kubernetes, containerd 2 and IPv6; ARGS names rows, such as v1.30.14
	@scripts/setup build cluster test full
	scripts/test-matrix $(PROFILE) $(ARGS)

test-build: ## Build the tests without running them
	@scripts/setup build
	cargo test $(CARGO_FLAGS) --no-run

lint: ## Check formatting, Clippy, scripts, the workflow, licences, packaging and alerts
	@scripts/setup build lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	shellcheck $(SCRIPTS)
	$(TOOLS)/actionlint .github/workflows/*.yaml
	$(TOOLS)/cargo-deny --workspace --locked check licenses bans sources
	$(TOOLS)/helm lint --strict charts/static-pod-operator
	$(TOOLS)/promtool check rules --lint-fatal monitoring/alerts.yaml
	$(TOOLS)/promtool test rules monitoring/alerts.test.yaml
	scripts/check-package

# A failed build must not empty the file.
crds: ## Regenerate the CRD from the Rust types
	@scripts/setup build
	@mkdir -p target
	cargo run -- crd >target/staticpodset.yaml
	mv target/staticpodset.yaml crds/staticpodset.yaml
	cargo run -- crd controlplaneset >target/controlplaneset.yaml
	mv target/controlplaneset.yaml crds/machines/controlplaneset.yaml
	cargo run -- crd revisioneddeployment >target/revisioneddeployment.yaml
	mv target/revisioneddeployment.yaml crds/revisioneddeployment.yaml
	@$(MAKE) --no-print-directory chart

alerts: ## Regenerate the PrometheusRule from monitoring/alerts.yaml
	{ printf '%s\n' '# Generated from alerts.yaml by `make alerts`.' 'apiVersion: monitoring.coreos.com/v1' \
	    'kind: PrometheusRule' 'metadata: {name: static-pod-operator, namespace: static-pod-operator}' 'spec:'; \
	  sed '/^ *#/d; s/^/  /' monitoring/alerts.yaml; } >monitoring/prometheusrule.yaml
	@$(MAKE) --no-print-directory chart

# Copies, because Flux leaves symbolic links out when it packs a Git source.
CHART_FILES = crds/kustomization.yaml crds/staticpodset.yaml crds/revisioneddeployment.yaml \
	crds/machines/controlplaneset.yaml manifests/rbac.yaml manifests/machines/rbac.yaml \
	monitoring/alerts.yaml monitoring/dashboard.json

chart: ## Copy the CRDs, roles, alerts and dashboard into the Helm chart
	@for file in $(CHART_FILES); do install -D -m 644 $$file charts/static-pod-operator/files/$$file; done
