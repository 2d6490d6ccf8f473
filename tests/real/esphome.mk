# ESPHome, in an environment of its own, since it pins packages that edge-ml needs in other versions.
REAL += .venv/esphome/installed

.venv/esphome/installed: tests/real/esphome.mk
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile esphome==2026.6.5
	touch $@
