# shellcheck shell=bash disable=SC2154
# Checks: encoding pictures and decoding them, against the CPU
# Seconds: 15

# codes_of TOKEN_FILE NAME writes them one to a line.
codes_of() {
  step "reading ${1##*/}" packed h5dump --dataset=/image_tokens --noindex "--output=$2.dump" "$1"
  grep --only-matching '[0-9]\+' "$2.dump" >"$2"
}

need_tokens
job cuda tokens.h5 "${encode[@]}"
codes_of "$cpu/tokens.h5" expected
codes_of tokens.h5 found
# With a code or two, equal files would say little.
check "different codes in use" "$(sort --unique expected | wc --lines)" at_least "$(size 8 2)"
# Rounding changes a code only where the best two scores agree to about six digits.
check "share of the codes that differ from the CPU's" \
  "$(paste expected found | awk '$1 != $2 { wrong++ } END { print wrong / NR }')" at_most 1e-3

evaluate=(evaluate "evaluate.model=$cpu/vae" "data.source=$stamps" "evaluate.samples=$(size 128 8)")
job cpu expected-pictures "${evaluate[@]}"
job cuda found-pictures "${evaluate[@]}"
check "decoded pictures' PSNR against the CPU's" \
  "$(jq --slurp '.[0].psnr / .[1].psnr - 1 | fabs' {found,expected}-pictures/evaluation.json)" at_most 1e-5
