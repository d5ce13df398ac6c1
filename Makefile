# Every target first creates the pinned toolchain in .toolchain/ if it is missing.

TOOLCHAIN := $(CURDIR)/.toolchain
export PATH := $(TOOLCHAIN)/bin:$(PATH)
export CGO_ENABLED := 0
PYTHON := $(TOOLCHAIN)/bin/python

# Everyday builds hold code for this machine's first GPU.
ARCHITECTURES ?= $(shell tools/gpu_architecture.sh)
JOBS ?= $(shell nproc)

# $(call compile,preset,options): see CMakePresets.json.
compile = cmake --preset $(1) --log-level=WARNING $(2) && cmake --build --preset $(1) -j $(JOBS)

.PHONY: build toolchain docs demo test compat sanitize-build sanitize fuzz conformance bench load lint format proto package check-install clean

build: $(TOOLCHAIN)/.created
	$(call compile,default,'-DCMAKE_CUDA_ARCHITECTURES=$(ARCHITECTURES)') --target bitraster-server bitraster-health _engine
	ln -sf ../../../build/_engine.abi3.so client/python/bitraster/
	ln -sf $(CURDIR)/build/bitraster-server $(TOOLCHAIN)/bin/

# Writes the manual to build/docs.
docs: $(TOOLCHAIN)/.created
	$(PYTHON) -m tools.manual

demo: build
	$(PYTHON) examples/demo.py $(MESH)

# With REFERENCES, GAUSSIANS and MESHES set to folders it also runs the tests that need those files.
test: build
	cmake --build --preset default -j $(JOBS)
	build/bitraster-tests --gtest_brief=1
	$(PYTHON) -m pytest $(if $(REFERENCES),--references=$(REFERENCES)) $(if $(MESHES),--meshes=$(MESHES)) \
	  $(if $(GAUSSIANS),--gaussians=$(GAUSSIANS)) $(OPTIONS)
	cd client/go && go test -count=1 -v ./...

# Checks that what each release offered still works: see docs/compatibility.md.
compat: build $(TOOLCHAIN)/bin/apidiff
	$(PYTHON) -m pytest tests/compat $(OPTIONS)

$(TOOLCHAIN)/bin/apidiff: $(TOOLCHAIN)/.created
	GOBIN=$(TOOLCHAIN)/bin go install golang.org/x/exp/cmd/apidiff@v0.0.0-20260112195511-716be5621a96

sanitize-build: $(TOOLCHAIN)/.created
	$(call compile,sanitize,-DBITRASTER_SANITIZE_LEVEL=$(or $(SANITIZE_LEVEL),0)) --target bitraster-tests fuzz-requests fuzz-checkpoints

# The C++ tests and the fuzzers' corpus, under ASan and UBSan.
sanitize: sanitize-build
	build/sanitize/bitraster-tests --gtest_brief=1
	$(PYTHON) -m tests.fuzz build/sanitize

fuzz: SANITIZE_LEVEL = 1
fuzz: sanitize
	$(PYTHON) -m tests.fuzz build/sanitize --seconds=$(or $(SECONDS_EACH),600)

conformance: build
	$(PYTHON) -m tests.conformance $(or $(REFERENCES),$(error name the folder: REFERENCES=folder))

bench: build
	$(PYTHON) -m tests.benchmarks $(or $(MESHES),$(error name the folder: MESHES=folder)) $(OPTIONS)

load: build $(TOOLCHAIN)/bin/ghz
	cd client/go && go build -o $(TOOLCHAIN)/bin/bitraster-flood ./internal/flood
	$(PYTHON) deploy/ghz/load.py $(MESH) $(OPTIONS)

$(TOOLCHAIN)/bin/ghz: $(TOOLCHAIN)/.created
	GOBIN=$(TOOLCHAIN)/bin go install github.com/bojand/ghz/cmd/ghz@v0.121.0

SOURCES = $(shell find core embedded engine examples server tests -name '*.h' -o -name '*.c' -o -name '*.cc' -o -name '*.cu')

lint: build
	clang-format --dry-run --Werror $(SOURCES)
	buf lint && buf format --diff --exit-code
	ruff check && ruff format --check
	mypy
	cd client/go && go vet ./... && test -z "$$(gofmt -l .)"
	cd client/go && buf generate --output ../../build/go && diff -r pb ../../build/go/pb
	$(PYTHON) tools/generate.py --check
	$(PYTHON) tools/lint_cpp.py tidy build
	$(PYTHON) tools/lint_cpp.py alone build

format: $(TOOLCHAIN)/.created
	clang-format -i $(SOURCES)
	buf format --write
	ruff format && ruff check --fix
	gofmt -w client/go

proto: $(TOOLCHAIN)/.created
	$(PYTHON) tools/generate.py
	cd client/go && buf generate

# For every supported GPU, or for those of PACKAGE_ARCHITECTURES.
package: $(TOOLCHAIN)/.created
	$(call compile,release,$(if $(PACKAGE_ARCHITECTURES),'-DCMAKE_CUDA_ARCHITECTURES=$(PACKAGE_ARCHITECTURES)')) --target all older_engines
	$(PYTHON) tools/bundle.py build/release dist

# Packs the everyday build in the same way, and installs that.
check-install: build
	cmake --build --preset default -j $(JOBS) --target older_engines
	$(PYTHON) tools/bundle.py build build/packages
	tools/check_install.sh build/packages
	tools/check_cpp_package.sh build

clean:
	rm -rf build dist out

$(TOOLCHAIN)/.created: $(TOOLCHAIN)/.packages
	$(PYTHON) -m pip install --quiet --root-user-action=ignore --no-deps --no-build-isolation --editable client/python
	touch $@

# It needs no source file, so an image can keep it in a layer of its own.
toolchain: $(TOOLCHAIN)/.packages

$(TOOLCHAIN)/.packages: environment.yml tools/create_toolchain.sh
	tools/create_toolchain.sh $(TOOLCHAIN)
	touch $@
