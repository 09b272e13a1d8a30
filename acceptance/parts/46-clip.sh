# shellcheck shell=bash disable=SC2154
# Checks: training CLIP, against the CPU
# Seconds: 15

# With two micro-batches, one of them is run twice.
clip=(train_clip "${training[@]}" "data.source=$stamps" data.max_captions=1 model.arch=openai
  "data.image_size=$(size 224 16)" "model.visual_patch_size=$(size 32 8)" "text.max_length=$(size 77 8)"
  "text.vocab_size=$(size 1001 301)" model.dim_{text,image,latent}"=$(size 256 32)"
  model.{text,visual}_enc_depth"=$(size 4 1)" model.{text,visual}_heads"=$(size 4 1)"
  "train.batch_size=$(size 32 6)" "train.micro_batch_size=$(size 16 3)" optimizer.learning_rate=3e-5)
on_cpu clip "${clip[@]}"
train_like_cpu "$cpu/clip" "${clip[@]}"
