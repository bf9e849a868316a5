# Every target makes its own environment in .venv; only Python 3.11 or later is needed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
LIBRARIES ?= $(VENV)/libraries
LAVAPIPE := scripts/with-system vulkan scripts/rigs/with-lavapipe
WORKERS ?= 2

.PHONY: demo test test-textures test-browser test-long test-libraries fuzz lint lint-web docs check-install clean
.PHONY: test-dawn test-subgroups test-windows check-amd

demo: $(VENV)/has-demo
	$(BIN)/python examples/semantic_search.py

test: $(VENV)/has-test
	scripts/with-system vulkan scripts/with-system opengl $(PYTEST) -n $(WORKERS) $(ARGS)

# The primitives' tests again, on OpenGL 3.3 without compute shaders.
test-textures: $(VENV)/has-test
	TENSORWEFT_DEVICE=texture MESA_GL_VERSION_OVERRIDE=3.3 MESA_GLSL_VERSION_OVERRIDE=330 MESA_GLES_VERSION_OVERRIDE=3.0 \
	MESA_EXTENSION_OVERRIDE='-GL_ARB_compute_shader -GL_ARB_shader_storage_buffer_object' \
	scripts/with-system opengl $(PYTEST) -n $(WORKERS) @tests/textures/primitives.txt $(ARGS)

test-browser: $(VENV)/has-test $(VENV)/has-browser
	scripts/with-system vulkan scripts/with-system chromium $(PYTEST) -n $(WORKERS) -m 'browser and not long' $(ARGS)

# What Debian's software driver cannot run: Dawn, and products and attention on matrix units.
test-dawn: $(VENV)/has-test
	$(LAVAPIPE) 8 env TENSORWEFT_DRIVER=dawn $(PYTEST) -q tests/platforms/test_subgroup_rig.py tests/core/test_kernels.py \
		-m 'not long' -k 'attention or on_units or subgroup_rig' $(ARGS)

# The next three emulate other platforms; see docs/platforms.md. They keep what they install in $TENSORWEFT_RIGS.
FAMILY_TESTS := $(PYTEST) -q -n $(WORKERS) -m 'not long' tests/core/test_families.py tests/platforms/test_subgroup_rig.py

test-subgroups: test-dawn
	$(LAVAPIPE) 4 env TENSORWEFT_DRIVER=wgpu $(FAMILY_TESTS) $(ARGS)
	$(LAVAPIPE) 8 env TENSORWEFT_DRIVER=dawn $(FAMILY_TESTS) $(ARGS)
	$(LAVAPIPE) 16 env TENSORWEFT_DRIVER=wgpu $(FAMILY_TESTS) $(ARGS)
	$(LAVAPIPE) 32 $(FAMILY_TESTS) $(ARGS)
	$(LAVAPIPE) 16 env TENSORWEFT_DRIVER=dawn GALLIVM_PERF=nopt \
		$(PYTEST) -q -n $(WORKERS) -m rig tests/platforms/test_matrix_units.py $(ARGS)
	$(LAVAPIPE) 8 $(PYTEST) -q -n $(WORKERS) -m rig tests/web/test_on_dawn.py $(ARGS)

test-windows: $(VENV)/has-test $(VENV)/has-rigs
	scripts/rigs/test-windows $(ARGS)

check-amd: $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m platforms.check_amd $(ARGS)

test-long: $(VENV)/has-test $(VENV)/has-browser $(VENV)/has-demo $(VENV)/has-bench $(VENV)/has-ray $(VENV)/has-test-keras $(VENV)/has-test-templates $(VENV)/has-tabular
	scripts/with-system vulkan scripts/with-system opengl scripts/with-system chromium $(PYTEST) -m long --ignore tests/libraries $(ARGS)

# Libraries that use onnxruntime, run unedited on both engines.
test-libraries: $(LIBRARIES)/has-all
	scripts/with-system vulkan $(LIBRARIES)/bin/python -m pytest -m long tests/libraries $(ARGS)

fuzz: $(VENV)/has-test
	PYTHONPATH=tests scripts/with-system vulkan $(BIN)/python -m fuzz --workers $(WORKERS) $(ARGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Node.js fetches these two on first use.
lint-web:
	npx --yes @biomejs/biome@2.6.11 ci
	npx --yes --package typescript@7.1.2 tsc --project src/tensorweft/web/assets

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

check-install: $(VENV)/has-test
	scripts/with-system vulkan $(BIN)/python scripts/check_install.py

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# PyTorch comes first and as a CPU build, since the one that an extra would bring has gigabytes of CUDA with it.
install_cpu_torch = $(1) install --quiet --disable-pip-version-check 'torch==2.13.0+cpu' || \
	$(1) install --quiet --index-url https://download.pytorch.org/whl/cpu 'torch==2.13.0'

$(VENV)/cpu-torch: | $(BIN)/pip
	$(call install_cpu_torch,$(BIN)/pip)
	@touch $@

$(VENV)/has-test: | $(VENV)/cpu-torch

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(LIBRARIES)/has-all: pyproject.toml
	$(PYTHON) -m venv $(LIBRARIES)
	$(call install_cpu_torch,$(LIBRARIES)/bin/pip)
	$(LIBRARIES)/bin/pip install --quiet --editable '.[libraries]'
	@touch $@

export VENV
