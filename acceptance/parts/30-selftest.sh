# shellcheck shell=bash disable=SC2154
# Checks: dalle_hpc selftest
# Seconds: 85

step selftest on_gpus dalle_hpc selftest
figure device "$(grep --max-count 1 'sm_[0-9]' "$log")"
while IFS=: read -r name value; do figure "$name" "${value# }"; done < <(sed --quiet '/^bus bandwidth/p' "$log")
check "checks passed" "$(grep --count ' ok\b' "$log")" at_least 1
