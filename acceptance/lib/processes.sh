# shellcheck shell=bash
# Finding and ending the processes of a part. mpirun gives each rank a process group, so only the session has all.

milliseconds() { date +%s%3N; }

# ending_of STATUS
ending_of() {
  if (($1 > 128 && $1 < 160)); then echo "crashed with SIG$(kill -l "$1")"; else echo "ended with exit code $1"; fi
}

# processes_of SESSION prints the id, state and name of each live one.
processes_of() {
  local file line name state session
  for file in /proc/[0-9]*/stat; do
    read -r line 2>/dev/null <"$file" || continue
    read -r state _ _ session _ <<<"${line##*) }"
    name=${line#*(}
    [[ $session != "$1" || $state == Z ]] || echo "${line%% *} $state ${name%)*}"
  done
}

# signal_session SIGNAL SESSION [NAME] spares the caller, and fails if it finds no process.
signal_session() {
  local id name found=1
  while read -r id _ name; do
    [[ $id != "$BASHPID" && $name == "${3:-$name}" ]] || continue
    ! kill "-$1" "$id" 2>/dev/null || found=0
  done <<<"$(processes_of "$2")"
  return $found
}

# until_gone SIGNAL SESSION repeats the signal for a second at most, and fails if a process is left.
until_gone() {
  local deadline=$(($(milliseconds) + 1000))
  while signal_session "$1" "$2"; do
    (($(milliseconds) < deadline)) || return 1
    sleep 0.05 || true
  done
}

end_session() { until_gone KILL "$1"; }

# Open MPI and Python answer SIGABRT with a backtrace, which shows where a program hangs.
abort_session() {
  printf '== the processes that were ended: id, state, name\n%s\n' "$(processes_of "$1")"
  signal_session ABRT "$1" || true
  until_gone 0 "$1" || true
}
