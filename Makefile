# Each target sets up what it needs, in .venv and build, and reuses what is already there.

PYTHON ?= python3
FUZZ_SECONDS ?= 180
PYTEST_FLAGS ?=

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export OPFORGE_CACHE_DIR ?= $(CURDIR)/build/cache

PREPARE := $(PYTHON) tools/prepare_environment.py
PYTEST := .venv/bin/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal $(PYTEST_FLAGS)
CXX_FILES = $(shell find examples generator runtime tests -name '*.cpp' -o -name '*.h' -o -name '*.cuh')

.PHONY: demo test test-gpu bench lint format fuzz generator test-tools lint-tools has-clang-format has-clang-tidy

demo: generator
	.venv/bin/python examples/demo.py

test: test-tools
	cmake --build build/native
	ctest --test-dir build/native --output-on-failure
	$(PYTEST)

test-gpu: generator
	$(PREPARE) test
	@.venv/bin/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no GPU is visible")'
	$(PYTEST) -m gpu

bench: generator
	.venv/bin/python benchmarks/run.py

lint: has-clang-format has-clang-tidy lint-tools
	clang-format --dry-run --Werror $(CXX_FILES)
	.venv/bin/python -m ruff check
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m mypy
	.venv/bin/python tools/run_clang_tidy.py

format: has-clang-format lint-tools
	clang-format -i $(CXX_FILES)
	.venv/bin/python -m ruff format

fuzz: generator
	cmake -S . -B build/fuzz -G Ninja -DOPFORGE_FUZZ=ON -DCMAKE_CXX_COMPILER=clang++
	cmake --build build/fuzz --target fuzz-generator
	mkdir -p build/fuzz/corpus
	build/fuzz/fuzz-generator -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=build/fuzz/ \
	  -dict=tests/generator/fuzz/tokens.dict build/fuzz/corpus ops tests/ops/descriptions

generator:
	$(PREPARE) run
	cmake -S . -B build/native -G Ninja --log-level=WARNING
	cmake --build build/native --target opforge-gen
	cmake --install build/native --prefix python/opforge

test-tools: generator
	$(PREPARE) test
	cmake -S . -B build/native --log-level=WARNING -DOPFORGE_TESTS=ON

lint-tools: test-tools
	$(PREPARE) lint

has-clang-format has-clang-tidy: has-%:
	@command -v $* >/dev/null || { echo "$* is not on PATH; install it, as with apt-get install $*" >&2; exit 1; }
