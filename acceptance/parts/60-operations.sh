# shellcheck shell=bash disable=SC2154
# Checks: our time for each operation, largest first
# Seconds: 35

# The 1.3B model takes 26 GiB, and 2 more for each sample.
mib=$(nvidia-smi --id=0 --query-gpu=memory.total --format=csv,noheader,nounits 2>/dev/null | grep -x '[0-9]*') || mib=81920
batch=$(((mib / 1024 - 26) / 2))
options=(--batch $((batch < 12 ? batch : 12)))
((batch > 0)) || options=(--small)
[[ $sizes == real ]] || options=(--tiny)
step bench_kernels_cuda packed bench_kernels_cuda "${options[@]}"

# shellcheck disable=SC2016 # These are jq's variables.
record --rawfile log "$log" '
  def rows($ending): [$log | split("\n")[] | capture("^(?<name>.*?) +(?<ms>[0-9.]+) +(?<note>" + $ending + ")$")
    | {figure: .name, value: (.ms | tonumber), unit: "ms", note: (.note | gsub(" +"; " "))}] | sort_by(-.value);
  rows("[0-9]+") as $step
  | ($log | split("\n")[] | capture("^(?<figure>(Copy band|Matrix rate|A whole step|Model FLOPs).*): (?<value>.*)")),
    ($step[] | .figure |= "in the step: " + . | .note += " calls"),
    (rows("[0-9.]+ G[A-Z]+/s +[0-9]+%")[] | .figure |= "alone: " + . | .note += " of the best rate"),
    {check: "operations timed in the step", found: ($step | length), at_least: 1}'
