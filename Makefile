# Every target fetches what it needs into .deps/. docs/develop/building.md describes them.

# CUDA=1 or CUDA=0 overrides the search for an NVIDIA driver.
CUDA ?= $(if $(wildcard /proc/driver/nvidia/version /usr/lib/wsl/lib/libcuda.so.1),1,0)
FLAVOR := $(if $(filter 1,$(CUDA)),cuda,cpu)
JOBS ?= $(shell nproc)
PREFIX ?= $(HOME)/.local

DEPS := $(CURDIR)/.deps/$(FLAVOR)
TREE := build/$(FLAVOR)
PROGRAMS := muster muster-coordinator muster-agent muster-marker muster-preflight \
	muster-s3 muster-simulate muster-supervisor muster-survey muster-trainer

# Recipes name their tools through IN_DEPS, so that the search for a conda tool sees the user's PATH.
IN_DEPS := env PATH="$(DEPS)/bin:$(PATH)" CONDA_PREFIX="$(DEPS)" \
	CCACHE_DIR="$${CCACHE_DIR:-$(CURDIR)/.deps/ccache}" CCACHE_BASEDIR="$(CURDIR)" \
	CCACHE_NAMESPACE=$(FLAVOR) \
	CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
BUILD := $(IN_DEPS) cmake --build $(TREE) --parallel $(JOBS)

.PHONY: build build-tests demo test test-all test-slow test-postgres test-s3 test-asan test-tsan fuzz
.PHONY: lint format bench install package clean deps cuda-trainer
.NOTPARALLEL:

build: deps $(TREE)/build.ninja
	@$(BUILD) --target $(PROGRAMS)
	@mkdir -p build/bin && ln -f $(addprefix $(TREE)/bin/,$(PROGRAMS) muster-s3-store.so) build/bin/

demo: build
	@$(IN_DEPS) python examples/demo/demo.py build/bin

build-tests: build
	@$(BUILD)

test: build-tests
	$(IN_DEPS) ctest --test-dir $(TREE) --output-on-failure --parallel $(JOBS)
	$(IN_DEPS) MUSTER_BUILD_DIR=$(TREE) pytest -m "not slow"

test-all: test test-slow test-postgres test-s3 test-asan test-tsan fuzz
	$(MAKE) cuda-trainer CUDA=1

test-slow: build-tests
	@deploy/toolchain/nftables.sh "$(CURDIR)/.deps/nftables"
	@$(IN_DEPS) deploy/toolchain/web.sh "$(CURDIR)/.deps/web"
	@deploy/toolchain/kubernetes.sh "$(CURDIR)/.deps/kubernetes"
	@$(IN_DEPS) deploy/toolchain/frameworks.sh "$(CURDIR)/.deps/frameworks"
	@$(IN_DEPS) deploy/toolchain/release.sh 972a436 "$(CURDIR)/.deps/release-0.1.0" "$(DEPS)" $(JOBS)
	$(IN_DEPS) MUSTER_BUILD_DIR=$(TREE) pytest -m slow

test-postgres: build-tests
	$(IN_DEPS) MUSTER_BUILD_DIR=$(TREE) MUSTER_TEST_STORE=postgres pytest -m "not slow" tests/e2e

test-s3: build-tests
	$(IN_DEPS) MUSTER_BUILD_DIR=$(TREE) MUSTER_TEST_BLOBS=s3 pytest -m "not slow" tests/e2e

test-asan: build-tests
	$(IN_DEPS) tests/sanitizers/run.sh address $(TREE) $(JOBS)

test-tsan: build-tests
	$(IN_DEPS) tests/sanitizers/run.sh thread $(TREE) $(JOBS)

fuzz: build-tests
	$(IN_DEPS) python tests/fuzz/fuzz.py $(TREE) --jobs $(JOBS)

# Compiles and links the CUDA and NCCL code, with or without a GPU, and leaves build/bin alone.
cuda-trainer: $(TREE)/build.ninja
	@$(BUILD) --target muster-trainer
	$(TREE)/bin/muster-trainer --version | grep NCCL

lint: deps $(TREE)/build.ninja
	@$(BUILD) --target muster
	@$(IN_DEPS) .ci/lint $(TREE) $(JOBS)

# `muster` is built from generated files, and then prints one more.
format: deps $(TREE)/build.ninja
	@$(IN_DEPS) python .ci/generate.py
	@$(IN_DEPS) .ci/lint --format
	@$(BUILD) --target muster
	@$(IN_DEPS) python .ci/generate.py --muster $(TREE)/bin/muster

bench: build
	@$(BUILD) --target client_load scheduler_scale simulated_agents submit_latency
	@deploy/toolchain/peers.sh "$(CURDIR)/.deps/peers"
	@$(IN_DEPS) deploy/toolchain/web.sh "$(CURDIR)/.deps/web"
	@$(IN_DEPS) TRACES="$(TRACES)" bench/run.sh $(TREE) $(ONLY)

install: build
	@$(IN_DEPS) python deploy/package/package.py install $(TREE)/bin "$(PREFIX)"

package: build
	@$(IN_DEPS) python deploy/package/package.py package $(TREE)/bin build/package

clean:
	rm -rf build

deps: .deps/$(FLAVOR)/.installed
	@ln -sfn $(FLAVOR)/bin .deps/bin
	@for site in .deps/$(FLAVOR)/lib/python3.*/site-packages; do \
		echo "$(CURDIR)/sdk/python/src" >"$$site/muster-client.pth"; done

.deps/cpu/.installed: environment.yml
.deps/cuda/.installed: environment.yml deploy/toolchain/cuda.yml
.deps/cpu/.installed .deps/cuda/.installed:
	@deploy/toolchain/install.sh "$(CURDIR)/$(@D)" $^
	@touch $@

$(TREE)/build.ninja: .deps/$(FLAVOR)/.installed CMakePresets.json
	@$(IN_DEPS) cmake --preset $(FLAVOR) --fresh --log-level=WARNING
