# shellcheck shell=bash disable=SC2154
# Checks: our speed against PyTorch's in 16 bits, on one GPU
# Seconds: 105

"$PYTHON" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))' 2>/dev/null ||
  skip "$PYTHON has no PyTorch; name an interpreter that has in PYTHON"
step "the race" env "PYTHONPATH=$pack/bench${PYTHONPATH:+:$PYTHONPATH}" "$PYTHON" -B -m gpu_race --run "$pack/run" \
  --pictures "$stamps" --sizes "$sizes" --results "$results" --deadline $((deadline / 1000))
