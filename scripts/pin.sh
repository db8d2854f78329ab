#!/bin/sh
# Usage: pin.sh UV
# Rewrites requirements/*.txt from pyproject.toml. Existing pins stay where they still fit.
set -eu
uv=$1
compile() {
    "$uv" pip compile --quiet --no-header --no-annotate --python-version 3.11 "$@" >/dev/null
}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

compile pyproject.toml --extra gpu --universal -o requirements/gpu.txt

# The CPU environment shares those versions, so that one set of test tools fits both.
# Its torch is the exception, and the CUDA libraries are left for a CUDA build to ask for.
cuda='^(nvidia-|cuda-|triton)'
grep -vE "$cuda|^torch" requirements/gpu.txt >"$scratch/shared.txt"
echo 'torch==2.13.0' >>"$scratch/shared.txt"
compile pyproject.toml --universal -c "$scratch/shared.txt" -o "$scratch/cpu.txt"
grep -vE "$cuda" "$scratch/cpu.txt" >requirements/cpu.txt

cp requirements/dev.txt "$scratch/dev.txt" 2>/dev/null || true
compile pyproject.toml --extra dev --universal -c "$scratch/shared.txt" -o "$scratch/dev.txt"
grep -vxFf "$scratch/cpu.txt" "$scratch/dev.txt" >requirements/dev.txt
