"""Launch scripts as data. Each expected value is what bash would pass to the program."""

import pytest

import lingsched
from lingsched import ConfigError, limits
from lingsched.config.syntaxes import scripts
from lingsched.converters.unresolved import Unreadable
from tests.support import CONFIGS


def parse(text):
    return scripts.parse(text, "a.sh")


@pytest.mark.parametrize(
    "text",
    [
        "run --lr=5",
        "run --lr 1 \\\n  --lr 5 # --lr 2",
        "run --lr 5 > log 2>&1 &",
        "run --lr 5 -v 3",
        "A=1; A=5; run --lr ${A}; A=2",
        "export A='5'\nrun --lr \"$A\"",
        "A=(--x 1\n# --lr 2\n); A+=(--lr 5); B=(--lr 3); run ${A[@]}",
        'A=("--lr 5"); run ${A[@]}',
        "A=(5 6); run --lr $A",
        "A=(4 5); run --lr ${A[1]}",
        'A="--lr 1"; A+=" --lr 5"; run $A',
        "A=3; run --lr $(( (A + $A * 4) / 3 ))",
        "A=5; run --lr ${A:-1}",
        "A=; run --lr ${A:-5}",
        "A=5; (A=1); A=2 true; A=3 | cat; run --lr $A",
        "A='--lr 5'; if x; then A=\"$A --bf16\"; fi; run $A",
        "if x; then A='--lr 1'; fi; run $A --lr 5",
        "if x; then A=5; else exit 1; fi; run --lr $A",
        "if x; then run --lr 5; else other --lr 5; fi",
        "case $1 in a) A=5; run --lr $A;; esac",
        "f() { local A=1; }; A=5; f; run --lr $A",
        'function f { run "$@"; }; f --lr 5',
        "unused() { run --lr 1; }; run --lr 5",
        "echo --lr 1; run --lr 5; exit; run --lr 2",
        "cat <<'END'\nrun --lr 1 '\nEND\nrun --lr 5",
        "export A='run --lr 5'; srun bash -c 'cd x && $A'",
        'A="run --lr 5 &> log"; eval $A',
        "run --lr 5 `# a remark` --x $(a \"$(b ')')\")",
        "DATA=<your path>\n[[ $A =~ ^(a|b)$ ]] && x; run --lr 5",
    ],
)
def test_what_is_certain(text):
    assert parse(text).data["lr"] == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("run --lr $1", "$1 is not set"),
        ("run --lr 1e-$A", "$A is not set"),
        ("run --lr $(cat rate)", "$(cat rate) is a command's output"),
        ("A=5x; run --lr ${A%x}", "${A%x} is worked out by the shell"),
        ("run --lr $((1 / 0))", "the sum '1 / 0'"),
        ("run --lr $((010))", "the sum"),
        ("run --lr $((9 ** 9 ** 9))", "the sum"),
        ("A=1; if x; then A=2; fi; run --lr $((A * 2))", "the `if` at line 1"),
        ("A=1\nx && A=2; run --lr $A", "the `&&` at line 2"),
        ("A=1; x && A=; run --lr ${A:-2}", "the `&&`"),
        ("case $1 in a) A=(--lr 2);; esac; run --lr 1 ${A[@]}", "the `case`"),
        ("for A in 1 2; do run --lr $A; done", "the loop"),
        ("A=1; B=$A; while x; do run --lr $A; A=$B; B=2; done", "the loop"),
        ("A=1; f() { x && return; A=2; }; f; run --lr $A", "the function f"),
        ("A=1; read A; run --lr $A", "`read`"),
        ("A=1; ((A++)); run --lr $A", "a sum"),
        ("A=(--lr 1); A[1]=2; run ${A[@]}", "an item"),
        ("run --lr 1; run --lr 2", "2 commands"),
        ("run --lr 1 --min-lr 0; run --min-lr 0", "2 commands"),
        ("run --x 1 \\\n# remark\n--lr 1", "line 3 begins with a flag"),
    ],
)
def test_what_is_not(text, cause):
    value = parse(text).data["lr"]
    assert isinstance(value, Unreadable)
    assert cause in value.cause


def test_keys_values_and_lines():
    document = parse("A=1e-5\nrun --min-lr $A \\\n --bf16 --ramp 1 -2 x --optimizer.fused False")
    expected = {"min_lr": 1e-5, "bf16": True, "ramp": [1, -2, "x"], "optimizer": {"fused": False}}
    assert document.data == expected
    assert document.lines["min_lr"] == "a.sh:1"
    assert document.lines["ramp"] == "a.sh:3"


@pytest.mark.parametrize("text", ["run --lr ${A:-5}", "B=$A; run --lr $((${B:-4} + 1))"])
def test_a_default_is_taken_and_reported(text):
    document = parse(text)
    assert document.data == {"lr": 5}
    assert "$A is not set" in document.doubts["lr"]


@pytest.mark.parametrize(
    ("text", "unseen"),
    [
        ("run --lr 5 $MORE", "$MORE"),
        ("run --lr 5 ${MORE:-}", "$MORE"),
        ("run --lr 5 --bf16 $EXTRA_ARGS", "$EXTRA_ARGS"),
        ('run --lr 5 "$@"', "$@"),
        (". env.sh; run --lr 5", "`source env.sh`"),
    ],
)
def test_what_may_hold_more_flags_is_reported(text, unseen):
    document = parse(text)
    assert document.data["lr"] == 5
    assert document.doubts[""] == f"no flag is added or changed by {unseen}"


def test_nothing_is_run(tmp_path):
    parse(f"touch {tmp_path}/a; run --lr $(touch {tmp_path}/b)")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "command: |\n  python train.py --lr 1\n",
        "#!/bin/bash\nlr: 1\n",
        "the command: >\n  python train.py --lr 1\n",
        "- |\n  python train.py --lr 1\n",
        '{"command":\n"python train.py --lr 1"}',
        'lr=1\ncommand="""\npython train.py --lr 1\n"""\n',
        'lr=1\npython = "3.12"\nargs=["--lr", "1"]\n',
        "[job]\nlr=1\n",
        "schedules['a'].cls : type/lingsched.schedule/Constant\n",
        "",
    ],
)
def test_data_is_no_script(text):
    assert not scripts.is_script(text)


def test_our_configs_are_no_scripts():
    for path in CONFIGS.glob("*.yaml"):
        assert not scripts.is_script(path.read_text())
        assert not scripts.is_script(lingsched.load(path).ToText())


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("run --lr '1", "lacks the '"),
        ("if x; then run --lr 1", "where 'fi' should come"),
        ("A=xx\n" + "A=$A$A\n" * 60, "Expands to more than"),
        ("A=(x x)\n" + 'A+=("${A[@]}")\n' * 60, "Expands to more than"),
        ("f() { f; f; }; f", "Nests more than"),
        ("A='eval $A'; eval $A", "Nests more than"),
        ("run " + "$(" * 999, "Nests more than"),
        ("run " + '"${A:-' * 999, "Nests more than"),
        ("if x; then " * 999, "Nests more than"),
        ("#" * (limits.CONFIG_BYTES + 1), "is a script of more than"),
    ],
    ids=range(10),
)
def test_broken_and_runaway_scripts_are_refused(text, problem):
    with pytest.raises(ConfigError, match=problem):
        parse(text)
