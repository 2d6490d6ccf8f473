REAL += .venv/arm/installed

.venv/arm/installed: tests/real/arm.sh .venv/installed
	rm -rf $(@D)
	bash $< $(abspath $(BIN)/python) $(abspath $(@D))
	touch $@
