#!/usr/bin/env bash
# Every GPU benchmark, with results in out/gpu/. Run it as: ./foldbot run benchmarks/gpu.sh
# Arguments go to `foldbot bench`: `--only ours` skips LeRobot, which takes minutes to compile.
set -euo pipefail
cd "$(dirname "$0")/.."
bench() { python3 -P -m fold_bringup bench "$1" --preset "$2" --device cuda --out "out/gpu/$1_$2" "${@:3}"; }

bench inference full "$@"
bench inference base --only ours
bench inference medium --only ours
for compiled in true triton; do
  python3 benchmarks/serving.py out/gpu/serving_$compiled --compiled $compiled
done
bench lora full "$@"
bench train full "$@"
