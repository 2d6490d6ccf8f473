REAL += .venv/home-assistant/installed

# Home Assistant needs a newer Python than Debian has, and leaves out what only its MQTT integration needs.
.venv/home-assistant/installed: tests/real/home-assistant-constraints.txt
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge python=3.14 pip
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $< homeassistant paho-mqtt aiohasupervisor
	touch $@
