#!/bin/sh
# Usage, as root in the repository's root on Debian or Ubuntu: install.sh cpu|gpu PYTHON_VERSION
# The image's install steps. A virtual environment, since pip cannot replace the system's packages.
set -eu
packages="ca-certificates procps python3-venv wget"
[ "$1" = cpu ] || packages="$packages g++ python3-dev"  # Triton compiles as it runs
apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends $packages
rm -rf /var/lib/apt/lists/*

found=$(python3 -c 'import platform; print(platform.python_version())')
[ "$found" = "$2" ] || { echo "this image has Python $found, and every image needs $2" >&2; exit 1; }

# The user cannot write bytecode there later, and every process would compile torch again.
export PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1
sh scripts/build_env.sh python3 /opt/venv "requirements/$1.txt"
/opt/venv/bin/python -m compileall -qq -j0 /opt/venv/lib . || true  # some packages ship bad files

useradd --uid 10001 --user-group --create-home jev
# This file keeps Ray's dashboard from asking the clouds' metadata addresses.
echo '{}' >/home/jev/ray_bootstrap_config.yaml
echo 'PATH=/opt/venv/bin:$PATH' >/etc/profile.d/jev-serve.sh  # a login shell resets PATH
