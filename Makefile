PYTHON ?= python3
JOBS ?= 3

# Without cached bytecode, each of Ray's processes compiles torch and vLLM again at every start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve serve-gpu test test-system test-vllm lint bench bench-gpu pins

serve: CONFIG ?= serve_config.yaml
serve: .venv/built
	@.venv/bin/python -m deployments.launch $(ARGS) $(CONFIG)

serve-gpu: CONFIG ?= cluster/serve_gpu.yaml
serve-gpu: .venv-gpu/built
	@.venv-gpu/bin/python -m deployments.launch $(ARGS) $(CONFIG)

# Several processes share the cores, and torch's idle threads would spin against the others.
test: export OMP_WAIT_POLICY = PASSIVE
test: .venv/dev-tools
	.venv/bin/pytest -m "not system" -n $(JOBS) --dist loadgroup $(ARGS)

# It needs kubectl 1.27 or later, and on Debian or Ubuntu: apt-get install chromium pgbouncer postgresql prometheus
test-system: .venv/dev-tools
	.venv/bin/pytest -m system $(ARGS)

test-vllm: .venv-gpu/dev-tools
	.venv-gpu/bin/pytest tests/vllm_engine $(ARGS)

lint: .venv/dev-tools
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache --no-logo

bench: export HF_HUB_DISABLE_PROGRESS_BARS = 1
bench: .venv/dev-tools .venv-gpu/dev-tools
	timeout -s INT 3000 .venv/bin/python -m loadtests.bench $(ARGS)
	timeout -s INT 390 .venv-gpu/bin/python -m loadtests.bench_vllm --tiny

bench-gpu: .venv-gpu/dev-tools
	.venv-gpu/bin/python -m loadtests.bench_vllm $(ARGS)

pins: .venv/built
	sh scripts/pin.sh .venv/bin/uv

.venv/built: requirements/cpu.txt
	@sh scripts/build_env.sh $(PYTHON) $(@D) $<
	@touch $@

.venv-gpu/built: requirements/gpu.txt
	@sh scripts/build_env.sh $(PYTHON) $(@D) $<
	@touch $@

%/dev-tools: %/built requirements/dev.txt
	$*/bin/uv pip install --python $*/bin/python --no-deps --requirements requirements/dev.txt
	@touch $@
