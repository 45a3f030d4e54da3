PYTHON ?= python3
OUT ?= reports/latest
PRESET ?= default
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install -q -c constraints.txt
# Many tests wait for a process to start, so three workers keep two cores busy.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder
# Paths reach the shell as variables, so spaces and quotes in them stay text.
export CTRLAB_DATA := $(value DATA)
export CTRLAB_OUT := $(value OUT)
export CTRLAB_LAYOUT := $(value LAYOUT)
unexport DATA OUT LAYOUT
CUPY := $(if $(GPU),.venv/.has-$(GPU))

report: .venv/.has-peers $(CUPY)
	@$(BIN)/ctrlab report $${CTRLAB_DATA:+"$$CTRLAB_DATA"} --out "$$CTRLAB_OUT" --preset $(PRESET) $(ARGS)

# A container's user is usually root. To be reached from outside one, add ARGS="--ip 0.0.0.0".
lab: .venv/.has-peers $(CUPY)
	@$(BIN)/python scripts/open_lab.py "$$CTRLAB_DATA" "$$CTRLAB_LAYOUT" --allow-root $(ARGS)

# Saves fresh outputs in the notebooks, and renews figures/. It needs an idle machine. ARGS="start 04" chooses some.
notebooks: .venv/.has-peers $(CUPY)
	@$(BIN)/python scripts/refresh_notebooks.py $(ARGS)

# Where Python may not save bytecode, each of the tests' processes would compile the library again without compileall.
# mypy uses one core, so it runs beside the compiling of kernels and the tests.
test: .venv/.has-dev .venv/.tried-psi $(CUPY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m compileall -q lib
	$(BIN)/mypy & $(BIN)/python tests/compile_kernels.py; $(PYTEST) $(ARGS); tests=$$?; wait $$! && exit $$tests

quick: .venv/.has-dev $(CUPY)
	$(PYTEST) -m "not slow" $(ARGS)

# This fetches nothing unless GPU is set. It runs on the Python that has CuPy: ours, if that was ever given it.
gpu-check: $(if $(GPU),.venv/.has-dev $(CUPY))
	-@$(if $(GPU),$(BIN)/python scripts/gpu_kit.py --headers-only)
	@PYTHON="$(if $(GPU)$(wildcard .venv/.has-cuda*),$(BIN)/python,$(PYTHON))" bash scripts/gpu_check.sh $(ARGS)

gpu-kit:
	@$(PYTHON) scripts/gpu_kit.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ctrlab needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv

# One stamp for each extra of pyproject.toml that is installed. pip would make bytecode on one core, and for tests too.
# Like pip, we pass over files that this Python cannot compile.
.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	@case $* in peers|dev|cuda12|cuda13) ;; *) echo "GPU must be cuda12 or cuda13, not $*" >&2; exit 2;; esac
	@echo "Installing ctrlab[$*] into .venv" >&2
	@$(INSTALL) --no-compile -e ".[$*]"
	@$(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	@touch $@

# Its wheels are for x86-64 Linux with glibc 2.35 or later and for Arm Macs, up to Python 3.13.
.venv/.tried-psi: .venv/.has-dev
	@$(INSTALL) openmined-psi || echo "Going on without openmined-psi: the tests of aligning rows by id will skip" >&2
	@touch $@

# Brings constraints.txt in line with pyproject.toml, and moves no pin that still fits. It needs uv.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev --extra psi pyproject.toml -o constraints.txt

.PHONY: report lab notebooks lock quick test gpu-check gpu-kit
