# shellcheck shell=bash disable=SC2016 # Quoted variables are jq's.
# Usage: part.sh NAME FILE
#
# Runs a file of ../parts in an empty folder, with these functions and those of main_job.sh.
set -euo pipefail
shopt -s inherit_errexit
: "${work:?}" "${logs:?}" "${ranks:?}" "${sizes:?}"
pack=$(realpath "$(dirname "$0")/../..")
# shellcheck source=acceptance/lib/environment.sh
source "$pack/acceptance/lib/environment.sh"
# shellcheck source=acceptance/lib/processes.sh
source "$pack/acceptance/lib/processes.sh"
# shellcheck source=acceptance/lib/results.sh
source "$pack/acceptance/lib/results.sh"

# size REAL TOY
size() { if [[ $sizes == real ]]; then echo "$1"; else echo "$2"; fi; }

skip() {
  record --arg skipped "$1" '{$skipped}'
  exit
}

# fail CAUSE [LOG]
fail() {
  record_failure "$@"
  exit 1
}

# figure NAME VALUE [UNIT]. With a unit, the value is a number.
figure() {
  record --arg figure "$1" --arg value "$2" --arg unit "${3:-}" \
    '{$figure} + if $unit == "" then {$value} else {value: ($value | tonumber), $unit} end'
}

# check NAME FOUND at_most|at_least BOUND. The part goes on even if it fails.
check() {
  record --arg check "$1" --arg found "$2" --arg kind "$3" --argjson bound "$4" \
    '{$check, found: (try ($found | tonumber) catch null), ($kind): $bound}'
}

# begin_step NAME COMMAND... starts a log, whose path is then $log.
begin_step() {
  local earlier=("$logs"/*)
  printf -v log '%s/%02d' "$logs" ${#earlier[@]}
  printf '== %s\n$%s\n' "$1" "$(printf ' %q' "${@:2}")" >"$log"
}

# step NAME COMMAND... ends the part if the command fails.
step() {
  local status=0 start
  begin_step "$@"
  start=$(milliseconds)
  "${@:2}" &>>"$log" || status=$?
  ((status == 0)) || fail "$1 $(ending_of $status)" "$log"
  echo "took $(($(milliseconds) - start)) ms" >>"$log"
}

mpirun=(mpirun --bind-to none --oversubscribe -n "$ranks")
# One rank does without mpirun, so that a machine on which that fails can still show the rest.
on_gpus() { if ((ranks > 1)); then packed "${mpirun[@]}" "$@"; else packed "$@"; fi; }

# shellcheck source=acceptance/lib/main_job.sh
source "$pack/acceptance/lib/main_job.sh"

# If run is killed outright, nothing else would end this session.
(
  tail --pid $PPID --follow /dev/null
  end_session $$
) &

# With the module named, a GPU that is missing is an error, and no reason to take the CPU.
export DALLE_HPC_CUDA_MODULE=$module NCCL_DEBUG=${NCCL_DEBUG:-WARN} PYTHONFAULTHANDLER=1 PYTHONUNBUFFERED=1
# What a killed program leaves behind goes when the part's folder does.
export TMPDIR=$work/$1 OMPI_MCA_btl_vader_backing_directory=$work/$1
ulimit -c 0
trap 'echo "error: line $LINENO of ${BASH_SOURCE[0]}: $BASH_COMMAND" >&2' ERR
cd "$work/$1"
# shellcheck source=/dev/null
source "$2"
