# Each target installs what it needs into a venv in this folder.
PYTHON ?= python3
DEV := .venv/bin
DEMO := .venv-demo/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PROGRAMS := mosquitto mosquitto-clients chromium libfaketime openssl systemd gstreamer1.0-tools \
	gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad \
	gir1.2-gst-rtsp-server-1.0 python3-gi
export PATH := $(PATH):/usr/sbin

.PHONY: demo test lint bench accuracy gpu-check device-check demo-bundles programs

demo: $(DEMO)/.installed
	$(DEMO)/biomass demo

test: $(DEV)/.installed programs
	$(DEV)/pytest --numprocesses 2 --dist loadfile

lint: $(DEV)/.installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-cache

bench: $(DEV)/.installed $(DEMO)/.installed programs
	$(DEV)/python -m benchmarks.sampling
	$(DEV)/python -m benchmarks.cloud_to_value
	$(DEV)/python -m benchmarks.point_nets
	$(DEV)/python -m benchmarks.service
	$(DEV)/python -m benchmarks.export
	$(DEV)/python -m benchmarks.images
	$(DEV)/python -m benchmarks.commands
	$(DEV)/python -m benchmarks.placing
	$(DEV)/python -m benchmarks.intake
	$(DEV)/python -m benchmarks.flight
	$(DEV)/python -m benchmarks.delivery
	$(DEV)/python -m benchmarks.whole_field
	$(DEV)/python -m benchmarks.harvester_latency

accuracy: $(DEV)/.installed
	$(DEV)/python -m benchmarks.cloud_accuracy
	$(DEV)/python -m benchmarks.image_accuracy
	$(DEV)/python -m benchmarks.comparisons
	$(DEV)/python -m benchmarks.trust
	$(DEV)/python -m benchmarks.harvester_control

# Fails, where `make test` would skip, if there is no GPU.
gpu-check: $(DEV)/.installed
	$(DEV)/pip install --quiet --editable '.[tensorrt]'
	BIOMASS_REQUIRE_GPU=1 $(DEV)/pytest -m gpu

demo-bundles: $(DEV)/.installed
	rm -rf runs/demo
	$(DEV)/biomass simulate --out runs/demo/plots --count 300
	$(DEV)/biomass train runs/demo/plots/labels.csv --label agb --unit g/m2 --basis dry --out runs/demo/run
	$(DEV)/biomass export runs/demo/run --target cpu-fp32 --out edge_runtime/sim/simulated-wheat.bundle
	$(DEV)/biomass simulate --kind quadrats --out runs/demo/quadrats --count 300
	$(DEV)/biomass train runs/demo/quadrats/labels.csv --label agb --unit g/m2 --basis dry \
		--ground none --footprint 1x1 --out runs/demo/flown
	$(DEV)/biomass export runs/demo/flown --target cpu-fp32 --out edge_runtime/sim/simulated-flight.bundle
	$(DEV)/python -m edge_runtime.sim.harvest_training runs/demo/ripe
	$(DEV)/biomass train runs/demo/ripe/labels.csv --label agb --unit g/m2 --basis dry \
		--ground none --footprint 1x1 --recipe height-profile --set 'head=[svr]' --out runs/demo/cut
	$(DEV)/biomass export runs/demo/cut --target cpu-fp32 --out edge_runtime/sim/simulated-ripe-wheat.bundle

# JetPack 6's Python and numpy, and then current ones.
device-check: programs
	.ci/devices python3.10 'numpy==1.26.*'
	.ci/devices python3.12

# The real parts that the tests run against.
programs:
	@dpkg -s $(PROGRAMS) >/dev/null 2>&1 || { $(SUDO) apt-get update -qq && \
		$(SUDO) apt-get install -y -qq --no-install-recommends $(PROGRAMS); }

$(DEMO)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/pip install --quiet --editable '.[demo]'
	touch $@

$(DEV)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --editable '.[dev]'
	$(DEV)/pip install --quiet --no-deps ouster-sdk==1.0.1  # Its pins conflict with the others.
	touch $@
