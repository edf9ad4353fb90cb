"""The completion scripts, in real shells."""

import pytest
from harness import BUNDLE, execute

BASH = """
eval "$(kernscope completions bash)"
function=$(complete -p kernscope | sed 's/.*-F \\([^ ]*\\).*/\\1/')
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
$function kernscope "${@: -1}" "${@: -2:1}"
printf '%s\\n' "${COMPREPLY[@]}"
"""
FISH = 'kernscope completions fish | source; complete --do-complete "$argv"'


@pytest.fixture(params=["bash", "fish"])
def offered(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(BUNDLE / "bin"), prepend=":")
    start = dict(bash=["-c", BASH, "bash"], fish=["--no-config", "-c", FISH, "--"])[request.param]

    def words(line):
        words = f"kernscope {line}".split(" ")
        done = execute(request.param, *start, *words, cwd=tmp_path, env={"HOME": tmp_path})
        assert (done.returncode, done.stderr) == (0, "")
        return {line.split("\t")[0] for line in done.stdout.splitlines()}

    return words


def test_commands_flags_and_values_are_offered(offered):
    assert offered("di") == {"diff"}
    assert offered("diff --thr") == {"--threshold"}
    assert offered("diff --format ") == {"table", "markdown", "json", "csv"}


def test_hidden_commands_are_not(offered):
    assert offered("dem") == {"demo"}
