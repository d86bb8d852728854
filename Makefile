# Needs only Python 3.11 to 3.13 and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
export MLFLOW_DISABLE_TELEMETRY := true
# Installing compiles no bytecode, so Python must keep that of the few modules that are imported.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install --quiet --no-compile

.PHONY: run ui test test-slow test-cuda test-peers test-wheel test-lowest test-slurm gpu-check lint soak bench bench-sweeps bench-tables bench-streaming bench-tabular bench-tabm bench-decisions bench-california bench-calibration bench-verdicts bench-journal bench-ranks reproduce interface api lock

run: .venv/ready
	$(BIN)/toolkit $(ARGS)

ui: .venv/ready
	$(BIN)/toolkit ui $(ARGS)

test: .venv/ready
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow" --ignore tests/gpu $(ARGS)

# Whole studies, kills, outages and servers. It needs PostgreSQL's server, and a browser on the PATH
# as chromium or google-chrome.
test-slow: .venv/ready
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow --ignore tests/gpu $(ARGS)

# The GPU code without a GPU. Needs g++.
test-cuda: .venv/cuda
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not gpu" tests/gpu $(ARGS)

test-peers: .venv/peers .venv/cuda
	$(BIN)/pytest -q -n auto --maxprocesses 4 tests/peers $(ARGS)

test-wheel: .venv/ready
	.ci/check-install wheel

# The table tests and the main commands, on the lowest versions that pyproject.toml declares.
test-lowest: .venv/ready
	.ci/check-lowest

# Needs root, and Debian's slurm-wlm, munge and iproute2.
test-slurm: .venv/ready
	.ci/check-slurm

# The GPU tests, the real command and the benchmark, on a machine with a GPU. The tables go to
# outputs/gpu-check/gpu.md. GPU_PYTHON=python3 takes an environment that has CuPy and PyTorch's
# CUDA build already, and installs nothing.
gpu-check: $(if $(GPU_PYTHON),,.venv/peers .venv/cuda)
	$(or $(GPU_PYTHON),$(BIN)/python) -m benchmarks.gpu.check --output outputs/gpu-check $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Kills real runs, sweeps, searches and comparisons 1,000 times, and compares each with an unbroken one.
soak: .venv/ready
	$(BIN)/python -m tests.kills $(or $(KILLS),1000)

# These two variables hold a current OpenBLAS back, so no contender gets them.
bench: .venv/peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

bench-sweeps bench-tables bench-streaming bench-journal bench-ranks: bench-%: .venv/peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.$* $(ARGS)

bench-tabm: .venv/peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.tabm_step

bench-tabular bench-decisions bench-california: bench-%: .venv/ready
	$(BIN)/python -m benchmarks.$* "$(DATA)" $(ARGS)

bench-calibration bench-verdicts: bench-%: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.$* $(ARGS)

# Data is downloaded once, unless FASHION=folder and SHAKESPEARE=file name local copies.
reproduce: .venv/ready
	$(BIN)/python -m benchmarks.reproduce --fashion="$(FASHION)" --shakespeare="$(SHAKESPEARE)" $(ARGS)

# Adds new public names, flags and config keys to those that must be kept. It removes none.
interface: .venv/ready
	$(BIN)/python -m tests.released.interface

# Writes docs/api/ from the docstrings.
api: .venv/ready
	$(BIN)/python -m docs.api.generate

# Needs uv. The export has hashes and names no package index.
lock:
	uv export --quiet --no-emit-project --no-header --no-annotate --output-file requirements.lock

.venv/ready: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13) and \
		"Python 3.11 to 3.13 is needed. Name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing the locked packages into .venv, which takes a minute or two."
	$(INSTALL) --require-hashes --no-deps -r requirements.lock
	$(INSTALL) --no-deps --editable .
	touch $@

.venv/peers: .venv/ready requirements-peers.txt
	$(INSTALL) -r requirements-peers.txt
	touch $@

# Two builds of CuPy cannot share an environment, so one that is there already stays.
.venv/cuda: .venv/ready requirements-cuda.txt
	$(BIN)/python -c 'import cupy' 2>/dev/null || $(INSTALL) -r requirements-cuda.txt
	touch $@
