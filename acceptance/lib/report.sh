# shellcheck shell=bash disable=SC2016 # Quoted variables are jq's.
# The folder $report. Its four files only grow, so later runs add to it and a killed run leaves what it had.
: "${pack:?}"
# shellcheck source=acceptance/lib/results.sh
source "$pack/acceptance/lib/results.sh"

format='dalle_hpc acceptance 1'
# Of a step's log, so many bytes are kept from each end.
log_end_bytes=100000

say() { tee --append "$report/report.txt"; }

# update_report JQ_ARGUMENT...
update_report() {
  jq -L "$pack/acceptance/lib" "$@" "$report/report.json" >"$report/.report.json"
  mv "$report/.report.json" "$report/report.json"
}

open_report() {
  local name
  [[ $report == /* ]] || report=$PWD/$report
  { mkdir --parents "$report" && [[ -w $report ]]; } || refuse "--output: cannot write in $report"
  if [[ $(jq --raw-output .format "$report/report.json" 2>/dev/null) != "$format" ]]; then
    for name in report.json report.txt log.txt files.tar; do
      [[ ! -e $report/$name ]] || refuse "--output: $report/$name is no part of a report; name another folder"
    done
    jq --null-input --arg format "$format" '{format: $format, passed: false, parts: []}' >"$report/report.json"
  fi
  run_started=$(date --utc +%Y%m%dT%H%M%SZ)
}

# begin_entry PART TITLE LIMIT
begin_entry() {
  printf '\n== %s: %s\n' "$1" "$2" | say
  update_report --arg name "$1" --arg title "$2" --argjson limit "$3" --arg run "$run_started" \
    --argjson ranks "${ranks:?}" --arg sizes "${sizes:?}" \
    '.passed = false | .parts += [{$name, $title, status: "unfinished", $run, $ranks, $sizes, limit_seconds: $limit}]'
}

keep_logs() {
  local log
  printf '\n======== %s, %s\n' "$1" "$run_started"
  for log in "${logs:?}"/*; do
    if (($(stat --format %s "$log") <= 2 * log_end_bytes)); then
      cat "$log"
    else
      head --bytes $log_end_bytes "$log" && printf '\n[...]\n' && tail --bytes $log_end_bytes "$log"
    fi
  done
}

keep_files() {
  cd "${work:?}" || return
  find . -type f -newer started -size -2M \( -name '*.jsonl' -o -name input.toml -o -name evaluation.json \
    -o -name '*sheet.png' \) -print0 |
    xargs --null --no-run-if-empty tar --append --file "$report/files.tar" --transform "s,^\.,$run_started,"
}

# end_entry PART MILLISECONDS
end_entry() {
  keep_logs "$1" >>"$report/log.txt"
  (keep_files) || true
  update_report --rawfile results "${results:?}" --argjson milliseconds "$2" \
    'include "report"; .parts[-1] |= finished($results; $milliseconds / 1000)'
  jq -L "$pack/acceptance/lib" --raw-output 'include "report"; .parts[-1] | part_text' "$report/report.json" | say
}

# Fails if a part of this run has failed.
close_report() {
  update_report --arg interrupted "${interrupted:-}" 'include "report"; .passed = ($interrupted == "" and (latest | all(is_fine)))'
  jq -L "$pack/acceptance/lib" --raw-output 'include "report"; summary_text' "$report/report.json" | say
  echo "The report is in $report"
  [[ -z ${interrupted:-} ]] && jq -L "$pack/acceptance/lib" --exit-status --arg run "$run_started" \
    'include "report"; latest | map(select(.run == $run)) | all(is_fine)' "$report/report.json" >/dev/null
}
