#!/usr/bin/env bash
# Sets up this checkout on a machine with an accelerator, and lists the devices that JAX finds.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1:-}" in
  tpu | cuda) ;;
  *) echo "usage: launch/install.sh tpu|cuda" >&2 && exit 2 ;;
esac

make install ".venv/.has-$1"
.venv/bin/python -c 'import jax; print(jax.devices())'
