#!/usr/bin/env bash
# Runs gpu_check.py on this copy of ctrlab, which need not be installed. PYTHON must have torch and CuPy.
cd "$(dirname "$0")/.." || exit
PYTHONPATH=$PWD/lib${PYTHONPATH:+:$PYTHONPATH} exec "${PYTHON:-python}" scripts/gpu_check.py "$@"
