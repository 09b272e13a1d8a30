# shellcheck shell=bash
# A part's results are lines of JSON in the file $results: checks, figures, failures, or why it was skipped.

# record JQ_ARGUMENT...
record() { jq --null-input --compact-output "$@" >>"${results:?}"; }

# record_failure CAUSE [LOG] quotes the lines of the log that name an error, or else its last ones.
record_failure() {
  local lines='' errors='[Ee]rror:|FAILED|Failure|Signal:|^=+ (Invalid|ERROR)'
  if [[ -n ${2:-} ]]; then
    lines=$(grep --text --max-count 6 --extended-regexp "$errors" "$2" ||
      sed '1,2 { /^\(==\|\$\) /d }' "$2" | tail --lines 4)
  fi
  # shellcheck disable=SC2016 # These are jq's variables.
  record --arg cause "$1" --arg lines "${lines:0:4000}" '{failure: $cause, log: ($lines | split("\n"))}'
}

# step_of LOG
step_of() { sed -n '1s/^== //p' "$1" | grep . || echo "the part's script"; }
