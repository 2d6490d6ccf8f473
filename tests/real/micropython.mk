# MicroPython for this machine from conda-forge. From Debian 13 come its source, which has the linker for native
# modules, and its build for 32-bit Arm, which runs a Cortex-M's module under qemu. apt works on private lists here.
REAL += .venv/micropython/installed

MICROPYTHON := $(CURDIR)/.venv/micropython
MICROPYTHON_APT := apt-get -qq -o Acquire::Retries=3 -o Acquire::Languages=none -o APT::Sandbox::User=root \
    -o APT::Architecture=armhf -o APT::Architectures=armhf -o Dir::State::status=/dev/null \
    -o Dir::Etc::SourceList=$(MICROPYTHON)/apt/sources.list -o Dir::Etc::SourceParts=$(MICROPYTHON)/apt/none \
    -o Dir::State::Lists=$(MICROPYTHON)/apt/lists -o Dir::Cache=$(MICROPYTHON)/apt

.venv/micropython/installed: tests/real/micropython.mk
	rm -rf $(@D)
	mkdir -p $(@D)/apt/none $(@D)/apt/lists/partial $(@D)/apt/archives/partial $(@D)/source
	micromamba create --quiet --yes --prefix $(MICROPYTHON)/host --override-channels --channel conda-forge micropython=1.29.0
	$(PYTHON) -m venv $(@D)/linker
	$(@D)/linker/bin/pip install --quiet pyelftools==0.33 ar==1.0.1
	mirror=$$(apt-get indextargets --no-release-info --format '$$(REPO_URI)' | grep -m 1 '/debian/$$') && \
	    printf '%s [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s trixie main\n' \
	    deb $$mirror deb-src $$mirror > $(@D)/apt/sources.list
	$(MICROPYTHON_APT) update --error-on=any
	cd $(@D)/apt && $(MICROPYTHON_APT) source --download-only 'micropython=1.25.0+ds-1'
	tar -xf $(@D)/apt/micropython_*.orig.tar.xz -C $(@D)/source --strip-components=1 --wildcards '*/py' '*/tools'
	$(MICROPYTHON_APT) install --download-only --yes --no-install-recommends 'micropython=1.25.0+ds-1*'
	for package in $(@D)/apt/archives/*.deb; do dpkg -x $$package $(@D)/arm; done
	ln -s usr/lib $(@D)/arm/lib
	rm -rf $(@D)/apt
	touch $@
