from tests.tutorials.following import Reader

ASKING = """
source <(replaylake completion bash)
completer=$(complete -p replaylake | sed 's/.*-F \\([^ ]*\\).*/\\1/')
for line in {lines}; do
  COMP_WORDS=($line) COMP_LINE=$line COMP_POINT=${{#line}} COMPREPLY=()
  COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
  $completer 2> /dev/null
  echo "${{COMPREPLY[@]}}"
done
"""


def test_bash_completes_commands_flags_and_choices(tmp_path):
    expected = {
        "nigh": "nightly",
        "model rollb": "rollback",
        "train data --lea": "--learner",
        "dataset split data --by t": "time",
    }
    lines = " ".join(f"'replaylake {typed}'" for typed in expected)
    assert Reader(tmp_path).run(ASKING.format(lines=lines)).splitlines() == list(expected.values())
