# shellcheck shell=bash disable=SC2154
# Checks: every operation against its fp64 definition
# Seconds: 60

step test_kernels_cuda packed test_kernels_cuda "--gtest_filter=$(size '*' 'Brief/*/MatMul:Brief/*/LayerNorm')"
check "groups of cases passed" "$(grep --count '^\[ *OK \]' "$log")" at_least 1
