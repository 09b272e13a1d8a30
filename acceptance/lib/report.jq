# From a part's results to its entry in report.json, and from there to report.txt.

# A check passes only with a number, so a figure that is missing or not finite fails it.
def judged:
  . as $check | {name: .check} + del(.check) | .passed = (
    (.found | type) == "number" and .found <= ($check.at_most // infinite) and .found >= ($check.at_least // -infinite));

def finished($lines; $seconds):
  [$lines | split("\n")[] | fromjson?] as $results
  | .seconds = $seconds
  | .checks = [$results[] | select(.check) | judged]
  | .figures = [$results[] | select(.figure) | {name: .figure} + del(.figure)]
  | .failures = [$results[] | select(.failure) | {cause: .failure, log: (.log // [])}]
      + [.checks[] | select(.passed | not) | {cause: "wrong result: \(.name)", log: []}]
  | ([$results[].skipped // empty][0]) as $skipped
  | if .failures != [] then .status = "failed"
    elif $skipped then .status = "skipped" | .reason = $skipped
    else .status = "passed" end;

def is_fine: .status == "passed" or .status == "skipped";

# Each part's newest entry.
def latest: .parts | to_entries | group_by(.value.name) | map(last) | sort_by(.key) | map(.value);

def padded($width): . + (" " * ([$width - length, 1] | max));

def shown:
  if type != "number" or . == floor then tostring
  else (3 - (fabs | log10 | floor)) as $digits | "\(. * pow(10; $digits) | round)e\(-$digits)" | tonumber + 0 | tostring
  end;

def verdict:
  if .status == "failed" then "FAILED after \(.seconds | round) s: \(.failures[0].cause)"
  elif .status == "skipped" then "skipped: \(.reason)"
  elif .status == "passed" then "passed in \(.seconds | round) s"
  else "UNFINISHED" end;

def part_text:
  (([.figures[], .checks[] | .name | length] | max) + 2) as $width
  | (.figures[] | "  \(.name | padded($width))\(.value | shown)" + (if .unit then " \(.unit)" else "" end)
      + (if (.note // "") != "" then ", \(.note)" else "" end)),
    (.checks[] | "  \(.name | padded($width))\(.found | shown | padded(12))"
      + (if .at_most then "at most \(.at_most | shown)" else "at least \(.at_least | shown)" end)
      + (if .passed then "" else "  FAILED" end)),
    (.failures[] | "  \(.cause)", "    | \(.log[])"),
    "\(.name) \(verdict)";

def summary_text:
  "\n== summary",
  (latest[] | "\(.name | padded(12))\(verdict)\(if .sizes == "toy" then " (toy sizes)" else "" end)"),
  (if .passed then "no part has failed" else "NOT ACCEPTED" end);
