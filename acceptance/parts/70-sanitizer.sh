# shellcheck shell=bash disable=SC2154
# Checks: a short step under compute-sanitizer
# Seconds: 30

[[ ! -e $pack/SIMULATOR ]] || skip "compute-sanitizer cannot watch the simulator"
sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
  skip "there is no compute-sanitizer"
need_tokens
job_words cuda run "${dalle[@]}" train.steps=1 train.batch_size=2 train.micro_batch_size=2
# The program checks every call itself, and some of CUDA's libraries make calls that are meant to fail.
words=("$sanitizer" --tool memcheck --error-exitcode 1 --report-api-errors no --print-limit 20 "${words[@]}")
begin_step "train_dalle under compute-sanitizer" "${words[@]}"
status=0
packed "${words[@]}" &>>"$log" || status=$?
! grep --quiet 'Device not supported' "$log" || skip "compute-sanitizer does not support this device"
((status == 0)) || fail "train_dalle under compute-sanitizer $(ending_of $status)" "$log"
check "steps taken" "$(wc --lines <run/metrics.jsonl)" at_least 1
check "errors" "$(sed --quiet 's/.*ERROR SUMMARY: \([0-9]*\) error.*/\1/p' "$log" | head --lines 1)" at_most 0
