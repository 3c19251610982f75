"""Feeds mangled input to each parser. Anything but a value or a `ConfigError` is a fault.

The suite runs a few seeded rounds. `python -m tests.fuzz [NAME...]` runs ten minutes a parser.
"""

import contextlib
import math
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import lingsched
from lingsched import ConfigError, analysis, logs, schedule
from lingsched._io import files
from lingsched.cli.values import parse_steps
from lingsched.dev_metric import records
from lingsched.plan.file_format.saving import to_text
from tests.cases import CASES
from tests.hyperparams.test_text import assorted
from tests.support import CONFIGS, params

# What is put into a valid input to spoil it.
CHARACTERS = list("[](){}'\"\\#:,.;=-+_%*&!|>@ \t\n\r\0\ufeff\u2028\ud800\u0663\u00b2\u00a0")
NUMBERS = "0 1 -1 0.5 1e-320 1e99 1e308 1e999 -0.0 0x10 1j 1_0 9223372036854775808"
LITERALS = "nan inf -inf .nan None NoneType null true [] {} () [0] [-1] [99] ['a'] [[1]]"
NAMES = "cls schedules name dtype phases run k T % steps epochs tokens examples <<"
PHRASES = ["type/builtins/int", "type/lingsched.schedule/Sum", "{cls: Sum}", "5 epochs"]
TOO_MANY_DIGITS = "9" * 5000  # More than `int` will read.
WORDS = [*CHARACTERS, *NUMBERS.split(), *LITERALS.split(), *NAMES.split(), *PHRASES]
WORDS.append(TOO_MANY_DIGITS)

RUN = {"length": "90 epochs", "examples_per_epoch": 1000, "tokens_per_example": 7}
STAGES = [{"size": 8, "until": "3 epochs"}, {"size": 32}]
PLANS = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
SCRIPTS = Path(__file__).parent / "data" / "scripts"
CONSOLE_LOGS = Path(__file__).parent / "data" / "console_logs"


def mangle(rng, seeds):
    """One of the seeds, with a few of its numbers, words or other characters changed.

    Where a list of choices repeats an entry, that is to make it more likely.
    """
    pieces = re.findall(r"[\w.]*\d|\w+|.", rng.choice(seeds), re.DOTALL) or [""]
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        # Another number often leaves the syntax valid, and so reaches the code behind the parser.
        numbers = [index for index, piece in enumerate(pieces) if piece[-1:].isdigit()]
        if numbers and rng.random() < 0.4:
            index = rng.choice(numbers)
        else:
            index = rng.randrange(len(pieces))
        old = pieces[index]
        new = _random_insert(rng, seeds)
        pieces[index] = rng.choice([new, new, new + old, old + new])
    return "".join(pieces)


def _random_insert(rng, seeds):
    """Most often one of the `WORDS`, and otherwise nothing or an excerpt from a seed."""
    seed = rng.choice(seeds)
    start = rng.randrange(len(seed))
    word = rng.choice(WORDS)
    excerpt = seed[start : start + rng.randrange(60)]
    return rng.choice([word, word, word, word, "", excerpt])


def written(folder, text):
    path = folder / "input"
    path.write_bytes(text.encode(errors="surrogatepass"))
    return path


def use(p):
    """Params that instantiate must also give values."""
    built = p.Instantiate()
    schedules = built.values() if isinstance(built, lingsched.Plan) else [built]
    for s in schedules:
        assert isinstance(s(7), float)
        assert s([0, 10**9]).shape == (2,)


def read_params_text(text, folder):
    with contextlib.suppress(ConfigError):
        assorted().FromTextWithTypes(text)
    with contextlib.suppress(ConfigError):
        use(schedule.Constant.Params().FromText(text))
    use(lingsched.load(written(folder, text)))


def params_text_seeds():
    seeds = [params(case).ToText() for case in CASES]
    seeds += [lingsched.load(path).ToText() for path in PLANS.values()]
    # Repeated, so that these two are not lost among the many above.
    seeds += [assorted().ToText(), assorted().ToTextWithTypes()] * 10
    return seeds


def read_amount(text, folder):
    """Uses the text as a place in a run, as a run's length, as a batch size and as a period."""
    run = lingsched.Run(**RUN, batch_size=STAGES)
    with contextlib.suppress(ConfigError):
        assert math.isfinite(run.step_at(text))
    with contextlib.suppress(ConfigError):
        facts = {**RUN, "length": text}
        assert math.isfinite(lingsched.Run(**facts, batch_size=STAGES).batch_size_at(5))
    with contextlib.suppress(ConfigError):
        assert math.isfinite(lingsched.Run(**RUN, batch_size=text).total_steps)
    with contextlib.suppress(ConfigError):
        restarts = schedule.CosineRestarts.Params().Set(peak=1, period=text).Instantiate(run=run)
        assert math.isfinite(restarts(9))


def amount_seeds():
    return ["10k", "2%", "5 epochs", "1.2M examples", "375e-3 B Tokens", "1_000 steps"]


def read_override(text, folder):
    """The text is a config's name, a space, and an override for it."""
    name, _, override = text.partition(" ")
    if name not in PLANS:  # The name itself was mangled.
        name = min(PLANS)
    use(lingsched.load(PLANS[name], [override]))


def override_seeds():
    """An override for each field of each config, made from its line in Params text."""
    seeds = []
    for name, path in PLANS.items():
        for line in lingsched.load(path).ToText().splitlines():
            dotted = line.replace("']", "").replace("['", ".")
            key, _, value = dotted.partition(" : ")
            seeds.append(f"{name} {key}={value.replace('NoneType', '1')}")
    return seeds


def read_step_ranges(text, folder):
    steps = parse_steps(text, lingsched.Run(**RUN, batch_size=STAGES))
    assert steps.dtype == "int64"
    assert steps.min() >= 0


def step_range_seeds():
    return ["0,10,100:1000:100", "50%,1 epoch:2 epochs", "1e3:2k", "7"]


def read_history(text, folder):
    reader = records.TextReader(str(written(folder, text)))
    steps = list(reader.read().steps)
    assert steps == sorted(set(steps))


def history_seeds():
    return ["step loss\n1 2.5\n2 1e-7\n", '# c\r\n"10","nan"\r\n5;1\r\n7\t3']


def read_config(text, folder):
    p = lingsched.load(written(folder, text))
    use(p)
    analysis.lint(p.Instantiate())


def config_seeds():
    seeds = [to_text(lingsched.load(path)) for path in PLANS.values()]
    seeds += [to_text(params(case)) for case in CASES]
    return seeds


def script_seeds():
    return [path.read_text() for path in sorted(SCRIPTS.glob("*.sh"))]


def read_log(text, folder):
    """Every log that is read keeps the promises of `Log`, whether or not the run knows epochs."""
    path = written(folder, text)
    for run, block in ((lingsched.Run(), 10**5), (lingsched.Run(steps_per_epoch=10), 60)):
        with (
            contextlib.suppress(ConfigError),
            mock.patch.object(files, "_BLOCK_CHARACTERS", block),
            np.errstate(all="raise", under="ignore"),  # NumPy's warnings would reach the user.
        ):
            for log in logs.read_logs(path, run):
                assert len(log.steps) == len(log.rates) == len(log.rounding) > 0
                assert log.steps[0] >= 0
                assert (log.steps[1:] > log.steps[:-1]).all()
                assert (log.rounding >= 0).all()


def delimited_seeds():
    return [
        "step,lr\n0,0.1\n5,1e-3\n10,1.50e-04\n3,0.000020\n",
        'epoch;loss;learning_rate\n0;1;"0,1"\n1;2;0,5\n',
        "A title\n# step lr\n1 0.5\n2 nan\n3 0.25",
        "epoch,lr-SGD/pg1,lr-SGD/pg2,step,val_loss\n,0.1,0.2,4,\n0,NaN,NA,4,2\n,0.1,0.3,9,\n",
        'epoch,iter,lr\n1,1,tensor(0.1)\n1,2,"[0.1, 0.2]"\n2,1,0.3\n2,2,0.4\n',
        "epoch,lr/pg0\n0.25,0.1\n0.51,0.2\n0.75,0.3\n",
    ]


def json_log_seeds():
    return [
        '{"step": 1, "lr": [0.1]}\n{"step": 2, "loss": 1}\n{"iter": 3, "learning_rate": NaN}\n',
        '{"max_steps": 9, "log_history": [{"step": 1, "learning_rate": 0.1, "epoch": 0.5}]}',
        "[[1.5, 1, 0.1], [2.5, 2, 0.2]]",
        '{"mode": "train", "epoch": 1, "iter": 5, "lr": {"a": 2e-05, "b": 0.0}}\n'
        '{"mode": "val", "epoch": 1, "iter": 2, "lr": 0.0}\n'
        '{"mode": "train", "epoch": 2, "iter": 5, "lr": {"a": 1e-05, "b": 0.0}}\n',
        '{"epoch": 0.5, "lr": 1}\n{"current_steps": 8, "total_steps": 8, "epoch": 1.6}\n',
    ]


def mlflow_seeds():
    return [
        "1700000000000 0.0 0\n1700000000001 5e-05 5\n1700000000002 0.0001 10",
        "run_id,key,value,step\na,lr,0.1,0\na,loss,2,0\na,lr,0.2,1\na,step,1,1\n",
    ]


def console_seeds():
    forms = [
        "Epoch {0} iter {0}0/25 step {0} lr0 0.{0}\n[eval] step {0} | loss 3.{0}\nval loss 2\n",
        "Epoch {0}/4\n[{0}/25] lr 0.1\nstep={0}, skipped=0, lr=[0.1], mom=[0.9]\n",
        "logging_steps=5\n{{'learning_rate': 0.{0}, 'epoch': {0}.0}}\n 5%|| {0}/20 [0:01<0:02]\n",
    ]
    seeds = [path.read_bytes().decode() for path in sorted(CONSOLE_LOGS.glob("*.log"))]
    return seeds + ["".join(form.format(count) for count in range(1, 5)) for form in forms]


def read_events(text, folder):
    """The text stands for bytes, one a character, so that the same mangling serves."""
    path = folder / "events.out.tfevents.0"
    path.write_bytes(text.encode("latin-1", "replace"))
    log = logs.read_log(path)
    assert (log.steps[1:] > log.steps[:-1]).all()
    assert set(log.rates.tolist()) <= {0.5}, "Damage must lose a value, and never change one"


def event_seeds():
    from tests.logs.test_events import rates, restart

    files = [rates(range(12)), rates(range(8)) + restart(4) + rates(range(4, 9))]
    return [data.decode("latin-1") for data in files]


class Parser(NamedTuple):
    """`read` takes a text and a scratch folder. `seeds` gives the valid texts to start from."""

    read: Callable[[str, Path], None]
    seeds: Callable[[], list[str]]


PARSERS = {
    "params_text": Parser(read_params_text, params_text_seeds),
    "units": Parser(read_amount, amount_seeds),
    "overrides": Parser(read_override, override_seeds),
    "step_ranges": Parser(read_step_ranges, step_range_seeds),
    "history_lines": Parser(read_history, history_seeds),
    "configs": Parser(read_config, config_seeds),
    "scripts": Parser(read_config, script_seeds),
    "delimited_logs": Parser(read_log, delimited_seeds),
    "json_logs": Parser(read_log, json_log_seeds),
    "mlflow_logs": Parser(read_log, mlflow_seeds),
    "console_logs": Parser(read_log, console_seeds),
    "event_files": Parser(read_events, event_seeds),
}


def attempts(name, seed):
    """Yields, without end, a mangled input and the exception that it led to, or None."""
    parser = PARSERS[name]
    seeds = parser.seeds()
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            text = mangle(rng, seeds)
            raised = None
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    parser.read(text, Path(folder))
                except Exception as error:
                    raised = error
            yield text, raised


def is_fault(error):
    return error is not None and not isinstance(error, ConfigError)


def _place_of(error):
    """The three innermost frames, which tell one fault from another."""
    frames = reversed(traceback.extract_tb(error.__traceback__)[-3:])
    return " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)


def search(name, seconds=600):
    """Prints one input for each place that fails, and gives the number of those places."""
    start = time.time()
    places = set()
    count = 0
    for text, error in attempts(name, seed=start):
        count += 1
        if is_fault(error) and _place_of(error) not in places:
            places.add(_place_of(error))
            shortened = text.replace(TOO_MANY_DIGITS, "9...")
            print(f"{_place_of(error)}: {error!a:.150}\n  {shortened!a:.600}")
        if time.time() >= start + seconds:
            break
    print(f"{name}: {count:,} inputs, {len(places)} faults")
    return len(places)


if __name__ == "__main__":
    names = sys.argv[1:] or PARSERS
    faults = sum(search(name) for name in names)
    sys.exit(1 if faults else 0)
