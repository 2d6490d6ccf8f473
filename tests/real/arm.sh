#!/usr/bin/env bash
# Makes FOLDER/arm64/python and FOLDER/armhf/python: Debian's Pythons for Arm under qemu-user, with what a gateway needs.
# Usage, in the project's root: arm.sh HOST_PYTHON FOLDER. It needs a Debian machine, and installs nothing outside FOLDER.
set -euo pipefail
python=$1 folder=$2
pip=("$python" -m pip --quiet)
install_wheels=("${pip[@]}" install --no-compile --only-binary :all: --constraint constraints.txt)

# Prints where this machine gets Debian's packages.
debian_archive() {
    local suite archives
    suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
    archives=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $suite" 'Component: main')
    head -n 1 <<< "${archives:?apt has no source for Debian $suite.}"
}

# unpack ARCHITECTURE SUITE PACKAGE...: fetches with an apt state of its own, and runs no package's scripts.
unpack() {
    local architecture=$1 suite=$2 apt=$folder/$1/apt root=$folder/$1/root archive
    archive=$(debian_archive)
    mkdir -p "$apt"/{lists,archives}/partial "$root/usr/lib"
    touch "$apt/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $archive $suite main" > "$apt/sources.list"
    cat > "$apt/apt.conf" << END
#clear APT::Architectures;
#clear APT::Update;
APT { Architecture "$architecture"; Install-Recommends "false"; Sandbox::User "$(id -un)"; Update::Error-Mode "any"; };
Acquire { Retries "5"; Languages "none"; };
Dir { State "$apt"; State::status "$apt/status"; Cache "$apt"; Etc { SourceList "$apt/sources.list"; SourceParts "-"; }; };
END
    apt-get -qq -c "$apt/apt.conf" update
    apt-get -qq -c "$apt/apt.conf" install --download-only "${@:3}"
    for package in "$apt"/archives/*.deb; do
        dpkg --extract "$package" "$root"
    done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
    rm -r "$apt"
}

# launcher ARCHITECTURE QEMU TRIPLET: the launcher is also sys.executable, so that Python can start itself again.
launcher() {
    local here=$folder/$1 root=$folder/$1/root
    cat > "$here/python" << END
#!/bin/sh
# With GLib's slice allocator, a qemu that forks while it has threads may hang.
export G_SLICE=always-malloc CC=$3-gcc PYTHONHOME="$root/usr"
export PYTHONPATH="$PWD:$root/usr/lib/python3/dist-packages:$here/wheels:$folder/arm64/wheels"
export PYTHONPYCACHEPREFIX="$here/bytecode" PYTHONDONTWRITEBYTECODE=
exec $2 -L "$root" -E LD_LIBRARY_PATH="$root/usr/lib/$3/blas:$root/usr/lib/$3/lapack" -0 "\$0" "$root/usr/bin/python3" "\$@"
END
    chmod +x "$here/python"
    "$here/python" -c 'import edge_ml.cli, gateway.__main__, pydantic'
}

# The 64-bit Python gets PyPI's wheels, as on Raspberry Pi OS.
unpack arm64 bookworm python3 libstdc++6
"$python" - > "$folder/requirements.txt" << END
import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
print(*project["dependencies"], *project["optional-dependencies"]["gateway"], sep="\n")
END
"${install_wheels[@]}" --target "$folder/arm64/wheels" --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --requirement "$folder/requirements.txt"
launcher arm64 qemu-aarch64 aarch64-linux-gnu

# The 32-bit one shares the wheels that are pure Python. Its NumPy and cryptography are Debian's, from the first suite
# whose versions are new enough, and the C of msgspec is compiled here.
unpack armhf trixie python3 python3-numpy python3-cryptography libpython3-dev
"${install_wheels[@]}" --target "$folder/armhf/wheels" --python-version 3.13 --platform manylinux2014_armv7l pydantic-core
"${pip[@]}" download --dest "$folder" --no-deps --no-binary msgspec --constraint constraints.txt msgspec
tar --extract --file "$folder"/msgspec-*.tar.gz --directory "$folder"
mv "$folder"/msgspec-*/src/msgspec "$folder/armhf/wheels"
include=$folder/armhf/root/usr/include
arm-linux-gnueabihf-gcc -shared -fPIC -O1 -DNDEBUG -I "$include/python3.13" -idirafter "$include" \
    "$folder/armhf/wheels/msgspec/_core.c" -o "$folder/armhf/wheels/msgspec/_core.so"
launcher armhf qemu-arm arm-linux-gnueabihf
