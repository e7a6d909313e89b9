.PHONY: help build demo demo-stop test test-polyaxon-old e2e upgrade faults lint images dist generate bench

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-18s %s\n", $$1, $$2 }' Makefile

build: ## Build the four binaries as they ship, in target/release
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/hack/static-rustc cargo build --release --locked

demo: ## Show the controllers on a real control plane; KEEP=1 leaves it up
	@hack/demo $(if $(filter-out 0,$(KEEP)),--keep)

demo-stop: ## End the cluster that KEEP=1 left
	@hack/demo --stop

test: ## Run every test, on a real control plane
	@hack/test

test-polyaxon-old: ## Run the test with the real Polyaxon on 2.11, which submits Operations
	@FLOTILLA_POLYAXON_VERSION=2.11.1 hack/test real_polyaxon

e2e: ## Test the images and the chart on a real node; needs root
	@hack/e2e

upgrade: ## Test the upgrade from the last release, which it builds from git history
	@hack/upgrade

faults: ## Run the fault campaign: crashes, restores, a failing API server, noisy neighbours; JOBS=N runs N trials at once
	@hack/faults $(if $(JOBS),--jobs $(JOBS))

images: ## Write an image of each controller to target/images
	@hack/images

dist: ## Write archives of the binaries and the chart to target/dist
	@hack/dist

lint: ## Run rustfmt, clippy, shellcheck, actionlint and cargo-deny
	@hack/lint

generate: ## Write the files that are generated from the code
	@hack/generate

bench: ## Measure the release binaries, and fail if they miss a goal
	@status=0; hack/bench || status=$$?; hack/bench race && exit $$status
