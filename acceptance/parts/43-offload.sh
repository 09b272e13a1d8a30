# shellcheck shell=bash disable=SC2154
# Checks: the same with weights and optimizer in host memory, and on disk
# Seconds: 15

need_dalle
job cuda host "${dalle[@]}" zero.offload_optimizer=cpu zero.offload_param=cpu train.precision=fp32
compare_training "host memory in fp32" fp32 host "$cpu/dalle"
job cuda disk "${dalle[@]}" zero.offload_optimizer=nvme zero.offload_param=nvme
compare_training "disk in 16 bits" 16-bit disk "$cpu/dalle"
