#!/bin/sh
# Usage: build_env.sh PYTHON FOLDER PINS
# Builds a virtual environment from a file of pinned versions, and installs this project in it.
set -eu
python=$1 folder=$2 pins=$3

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
    echo "jev-serve needs Python 3.11 or later; name one, as in: make serve PYTHON=python3.12" >&2
    exit 1
}
echo "Building $folder from $pins"
[ -x "$folder/bin/pip" ] || "$python" -m venv "$folder"
"$folder/bin/pip" install --quiet --disable-pip-version-check uv==0.13.15
install() { "$folder/bin/uv" pip install --python "$folder/bin/python" "$@"; }

# On Linux the default torch brings gigabytes of CUDA libraries that only vLLM needs.
# Take the CPU build from pip's own sources, or else from PyTorch's.
if [ "$(uname)" = Linux ] && ! grep -q '^vllm==' "$pins"; then
    torch=$(grep -o '^torch==[0-9.]*' "$pins")
    echo "Installing the CPU build of $torch"
    "$folder/bin/pip" install --quiet --no-deps --no-compile "$torch+cpu" 2>/dev/null ||
        install --no-deps --torch-backend cpu "$torch" ||
        echo "No CPU build is within reach, so the larger default build is used." >&2
fi

install --requirements "$pins" --editable .
