"""Launch scripts as data. Each expected value is what bash would pass to the program."""

import pytest

import lingsched
from lingsched import ConfigError, limits
from lingsched.config import detection
from lingsched.config.formats import scripts
from lingsched.plan.file_format.unresolved import Unreadable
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
        "W=1; run --lr 1 --bf16 ${W:+--lr 5}",
        "W=; run --lr 5 --bf16 ${W:+--lr 1}",
        "L=1; size_7b() { L=5; }; S=7b; size_$S; run --lr $L",
        "L=1; f() { declare -gx L=5; }; f; run --lr $L",
        "L=1; f() { L=5; local L=2; }; f; run --lr $L",
        "L=1; f() { local L; run --lr ${L:-5}; }; f",
        "L=5; g() { L=2; }; f() { local L; g; }; f; run --lr $L",
        "L=5; declare -x L; f() { :; }; L=1 f; run --lr $L",
        "L=1; bash -c 'run --lr ${L:-5}'",
        "export L=1; export -n L; bash -c 'run --lr ${L:-5}'",
        "L=1; f() { :; }; L=2 f; bash -c 'run --lr ${L:-5}'",
        "L=1; f() { local -x L=3; }; f; bash -c 'run --lr ${L:-5}'",
        "export L; L=5; bash -c 'run --lr ${L:-2}'",
        "set -ea; L=5; set +a; bash -c 'run --lr ${L:-2}'",
        "L=5 bash -c 'run --lr ${L:-2}'",
        "env L=5 bash -c 'run --lr ${L:-2}'",
        "DATA=<your path>\n[[ $A =~ ^(a|b)$ ]] && x; run --lr 5",
    ],
)
def test_a_statically_known_value_is_read(text):
    assert parse(text).data["lr"] == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("run --lr $1", "$1 is not set"),
        ("run --lr 1e-$A", "$A is not set"),
        ("run --lr $(cat rate)", "$(cat rate) is a command's output"),
        ("A=5x; run --lr ${A%x}", "${A%x} is an expansion that lingsched does not evaluate"),
        ("run --lr $((1 / 0))", "cannot evaluate '$((1 / 0))'"),
        ("run --lr $((010))", "cannot evaluate"),
        ("run --lr $((9 ** 9 ** 9))", "cannot evaluate"),
        ("A=1; if x; then A=2; fi; run --lr $((A * 2))", "the `if` at line 1"),
        ("A=1\nx && A=2; run --lr $A", "the `&&` at line 2"),
        ("A=1; x && A=; run --lr ${A:-2}", "the `&&`"),
        ("case $1 in a) A=(--lr 2);; esac; run --lr 1 ${A[@]}", "the `case`"),
        ("for A in 1 2; do run --lr $A; done", "the loop"),
        ("A=1; B=$A; while x; do run --lr $A; A=$B; B=2; done", "the loop"),
        ("A=1; f() { x && return; A=2; }; f; run --lr $A", "the function f"),
        ("A=1; read A; run --lr $A", "`read`"),
        ("A=1; ((A++)); run --lr $A", "changed by arithmetic"),
        ("A=(--lr 1); A[1]=2; run ${A[@]}", "an item"),
        ("run --bf16 ${W:+--lr 2}", "$W is not set"),
        ("run --bf16 $(echo --lr 2)", "a command's output"),
        ("A='--lr 10'; run --bf16 ${A//10/20}", "does not evaluate"),
        ("A='--lr 10'; B=${A%0}; run --lr 1 ${B%0}", "does not evaluate"),
        ("L=1; size_7b() { L=2; }; size_$1; run --lr $L", "the function size_$1"),
        ("L=1; f() { if x; then local L; else L=3; fi; }; f; run --lr $L", "may be local"),
        ("L=1; x && export L; bash -c 'run --lr ${L:-2}'", "may not be exported"),
        ("run --lr 1; run --lr 2", "2 training commands"),
        ("run --lr 1 --min-lr 0; run --min-lr 0", "2 training commands"),
        ("run --x 1 \\\n# remark\n--lr 1", "line 3 begins with a flag"),
    ],
)
def test_an_unknown_value_is_unreadable_and_has_a_cause(text, cause):
    value = parse(text).data["lr"]
    assert isinstance(value, Unreadable)
    assert cause in value.cause


def test_keys_values_and_lines():
    document = parse("A=1e-5\nrun --min-lr $A \\\n --bf16 --ramp 1 -2 x --optimizer.fused False")
    expected = {"min_lr": 1e-5, "bf16": True, "ramp": [1, -2, "x"], "optimizer": {"fused": False}}
    assert document.data == expected
    assert document.sources["min_lr"] == "a.sh:1"
    assert document.sources["ramp"] == "a.sh:3"


@pytest.mark.parametrize("text", ["run --lr ${A:-5}", "B=$A; run --lr $((${B:-4} + 1))"])
def test_a_default_is_used_and_reported(text):
    document = parse(text)
    assert document.data == {"lr": 5}
    assert "$A is not set" in document.assumptions["lr"]


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("run --lr 5 $MORE", "$MORE"),
        ("run --lr 5 ${MORE:-}", "$MORE"),
        ("run --lr 5 --bf16 $EXTRA_ARGS", "$EXTRA_ARGS"),
        ('run --lr 5 "$@"', "$@"),
        ("run --lr 5 --bf16 $SCHEDULE", "$SCHEDULE"),
        ('run --lr 5 --bf16 "${MORE[@]}"', "$MORE"),
        ("run --lr 5 --bf16 $(cat more.txt)", "$(cat more.txt)"),
        ("L=5; export $(cat hp.env | xargs); run --lr $L", "`export $(cat hp.env | xargs)`"),
        ('L=5; for kv in "$@"; do eval "$kv"; done; run --lr $L', '`eval "$kv"`'),
        ('L=5; declare "$1=$2"; run --lr $L', '`declare "$1=$2"`'),
        ("L=5; declare -n R=L; R=2; run --lr $L", "`declare -n R=L`"),
        ("L=5; printf -v $1 2; run --lr $L", "`printf -v $1 2`"),
        ("L=5; f() { L=2; }; $1; run --lr $L", "`$1`"),
        (". env.sh; run --lr 5", "`source env.sh`"),
    ],
)
def test_possible_hidden_flags_are_reported(text, hidden):
    document = parse(text)
    assert document.data["lr"] == 5
    assert document.assumptions[""] == f"no flag is added or changed by {hidden}"


def test_an_expansion_that_must_be_a_value_is_not_reported():
    assert not parse('export A=$B; python t.py --lr 5 --save $TO --name "$NAME"').assumptions


def test_a_default_may_choose_the_function():
    document = parse("LR=1e-3; size_7b() { LR=3e-4; }; size_${SIZE:-7b}; run --lr $LR")
    assert document.data == {"lr": 3e-4}
    assert document.assumptions[""] == "$SIZE is not set, so it has its default '7b'"


@pytest.mark.parametrize(
    ("tool", "command"),
    [
        ("TRL", "trl sft --config recipe.yaml"),
        ("TRL", "accelerate launch --config_file a.yaml sft.py --config=$1"),
        ("timm", "python train.py --amp -c recipe.yaml"),
        ("timm", "python train.py -c $1"),
        ("axolotl", "accelerate launch -m axolotl.cli.train recipe.yml"),
        ("LLaMA-Factory", "llamafactory-cli train recipe.yaml"),
        ("ms-swift", "swift sft recipe.json"),
        ("torchtitan", "torchrun -m torchtitan.train --job.config_file recipe.toml"),
        ("nanotron", "torchrun run_train.py --config-file recipe.yaml"),
        ("OLMo", "torchrun train.py recipe.yaml"),
        ("MaxText", "python -m MaxText.train recipe.yml"),
    ],
)
def test_a_config_file_argument_is_not_ignored(tmp_path, tool, command):
    path = tmp_path / "a.sh"
    path.write_text(f"#!/bin/bash\n{command} --learning_rate 1")
    with pytest.raises(ConfigError, match=r"Give lingsched that file.*source.config=null"):
        lingsched.load(path, tool=tool)


def test_a_config_file_argument_can_be_ignored_explicitly(tmp_path):
    path = tmp_path / "a.sh"
    path.write_text("#!/bin/bash\ntrl sft --config a.yaml --learning_rate 1 --max_steps 10")
    plan = lingsched.load(path, ["source.config=null"], tool="TRL").Instantiate()
    assert plan["learning_rate"](5) == 0.5


@pytest.mark.parametrize(
    "command",
    [
        "accelerate launch --config_file a.yaml t.py",
        "accelerate launch --config_file a.yaml $PROGRAM",
        "srun -c $CPUS python t.py --data a.json b.json",
    ],
)
def test_other_files_are_not_the_trainers_config(command):
    assert "config" not in parse(f"{command} --lr 1").data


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
def test_data_is_not_detected_as_a_script(text):
    assert not detection.is_script(text)


def test_our_configs_are_not_detected_as_scripts():
    for path in CONFIGS.glob("*.yaml"):
        assert not detection.is_script(path.read_text())
        assert not detection.is_script(lingsched.load(path).ToText())


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("run --lr '1", "lacks the closing '"),
        ("if x; then run --lr 1", "where 'fi' should come"),
        ("A=xx\n" + "A=$A$A\n" * 60, "exceeds the limit of .* (values|characters)"),
        ("A=(x x)\n" + 'A+=("${A[@]}")\n' * 60, "exceeds the limit of .* (values|characters)"),
        ("f() { f; f; }; f", "64 levels of nesting"),
        ("A='eval $A'; eval $A", "64 levels of nesting"),
        ("run " + "$(" * 999, "64 levels of nesting"),
        ("run " + '"${A:-' * 999, "64 levels of nesting"),
        ("if x; then " * 999, "64 levels of nesting"),
        ("#" * (limits.CONFIG_BYTES + 1), "exceeds the limit of 2 MiB"),
    ],
    ids=range(10),
)
def test_broken_and_runaway_scripts_are_refused(text, problem):
    with pytest.raises(ConfigError, match=problem):
        parse(text)


def test_a_loop_that_parses_many_options_stays_within_the_limits():
    names = [f"V{index}" for index in range(20)]
    defaults = "".join(f"{name}=1\n" for name in names)
    branches = "".join(f"--{name.lower()}) shift; {name}=$1;;\n" for name in names)
    loop = f'while [[ "$1" != "" ]]; do\ncase $1 in\n{branches}esac\nshift\ndone\n'
    data = parse(f"{defaults}{loop}run --lr 5 --seed $V3").data
    assert data["lr"] == 5
    assert isinstance(data["seed"], Unreadable)


@pytest.mark.parametrize("flags", ["--opt.lr 1 --opt adam", "--opt adam --opt.lr 1"])
def test_a_flag_and_a_section_of_the_same_name_are_both_kept(flags):
    assert scripts.parse(f"python train.py {flags}", "run.sh", {}).data == {
        "opt": "adam",
        "opt.lr": 1,
    }
