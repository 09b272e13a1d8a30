# shellcheck shell=bash disable=SC2154,SC2034
# Checks: training a VAE, against the CPU
# Seconds: 15

# A VAE amplifies rounding: on one CPU, another order of additions moves these losses by 5e-4.
tolerances["fp32.loss"]=5e-3
need_vae
train_like_cpu "$cpu/vae" "${vae[@]}"
