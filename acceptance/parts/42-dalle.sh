# shellcheck shell=bash disable=SC2154
# Checks: training DALL-E at stage 3, against the CPU
# Seconds: 15

need_dalle
train_like_cpu "$cpu/dalle" "${dalle[@]}"
