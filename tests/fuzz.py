"""Feeds mangled input to each parser. Anything but a value or a `ConfigError` is a fault.

The suite runs a few seeded rounds. `python -m tests.fuzz [NAME...]` runs ten minutes a parser.
"""

import contextlib
import functools
import itertools
import math
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import lingsched
from lingsched import ConfigError, analysis, schedule
from lingsched.cli.values import parse_steps
from lingsched.config.saving import to_text
from lingsched.dev_metric import records
from tests.cases import CASES
from tests.hyperparams.test_text import assorted
from tests.support import CONFIGS, params

WORDS = [
    *"[](){}'\"\\#:,.;=-+_%*&!|>@ \t\n\r\0\ufeff\u2028\ud800\u0663\u00b2\u00a0",
    *"0 1 -1 0.5 1e-320 1e99 1e308 1e999 -0.0 0x10 1j 1_0 9223372036854775808".split(),  # noqa: SIM905
    *"nan inf -inf .nan None NoneType null true [] {} () [0] [-1] [99] ['a'] [[1]]".split(),  # noqa: SIM905
    *"cls schedules name dtype phases run k T % steps epochs tokens examples <<".split(),  # noqa: SIM905
    *("type/builtins/int", "type/lingsched.schedule/Sum", "{cls: Sum}", "5 epochs", "9" * 5000),
]
RUN = {"length": "90 epochs", "examples_per_epoch": 1000, "tokens_per_example": 7}
STAGES = [{"size": 8, "until": "3 epochs"}, {"size": 32}]
PLANS = sorted(CONFIGS.glob("*.yaml"))


def mangle(rng, seeds):
    pieces = re.findall(r"[\w.]*\d|\w+|.", rng.choice(seeds), re.DOTALL) or [""]
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        numbers = [index for index, piece in enumerate(pieces) if piece[-1:].isdigit()]
        at = rng.choice(numbers) if numbers and rng.random() < 0.4 else rng.randrange(len(pieces))
        other = rng.choice(seeds)
        start = rng.randrange(len(other))
        word = rng.choice([rng.choice(WORDS)] * 4 + ["", other[start:][: rng.randrange(60)]])
        pieces[at] = rng.choice([word, word, word + pieces[at], pieces[at] + word])
    return "".join(pieces)


def written(folder, text):
    (path := folder / "input").write_bytes(text.encode(errors="surrogatepass"))
    return path


def use(p):
    built = p.Instantiate()
    for s in built.values() if isinstance(built, lingsched.Plan) else [built]:
        assert isinstance(s(7), float)
        assert s([0, 10**9]).shape == (2,)


def params_text(text, folder):
    with contextlib.suppress(ConfigError):
        assorted().FromTextWithTypes(text)
    with contextlib.suppress(ConfigError):
        use(schedule.Constant.Params().FromText(text))
    use(lingsched.load(written(folder, text)))


def units(text, _):
    run = lingsched.Run(**RUN, batch_size=STAGES)
    for make in (
        lambda: run.step_at(text),
        lambda: lingsched.Run(**RUN | {"length": text}, batch_size=STAGES).batch_size_at(5),
        lambda: lingsched.Run(**RUN, batch_size=text).total_steps,
        lambda: schedule.CosineRestarts.Params().Set(peak=1, period=text).Instantiate(run=run)(9),
    ):
        with contextlib.suppress(ConfigError):
            assert math.isfinite(make())


def overrides(text, _):
    name, _, override = text.partition(" ")
    use(lingsched.load(next((p for p in PLANS if p.stem == name), PLANS[0]), [override]))


def step_ranges(text, _):
    steps = parse_steps(text, lingsched.Run(**RUN, batch_size=STAGES))
    assert (steps.dtype, steps.min() >= 0) == ("int64", True)


def history_lines(text, folder):
    steps = list(records.TextReader(str(written(folder, text))).read().steps)
    assert steps == sorted(set(steps))


def configs(text, folder):
    use(p := lingsched.load(written(folder, text)))
    analysis.lint(p.Instantiate())


def logs(text, folder):
    log = analysis.read_log(written(folder, text), lingsched.Run(steps_per_epoch=10))
    assert len(log.steps) == len(log.rates) > 0


def _override_seeds():
    for path in PLANS:
        for line in lingsched.load(path).ToText().splitlines():
            key, _, value = line.replace("']", "").replace("['", ".").partition(" : ")
            yield f"{path.stem} {key}={value.replace('NoneType', '1')}"


SEEDS = {
    params_text: lambda: [
        *(params(case).ToText() for case in CASES),
        *(lingsched.load(path).ToText() for path in PLANS),
        *[assorted().ToText(), assorted().ToTextWithTypes()] * 10,
    ],
    units: lambda: ["10k", "2%", "5 epochs", "1.2M examples", "375e-3 B Tokens", "1_000 steps"],
    overrides: lambda: list(_override_seeds()),
    step_ranges: lambda: ["0,10,100:1000:100", "50%,1 epoch:2 epochs", "1e3:2k", "7"],
    history_lines: lambda: ["step loss\n1 2.5\n2 1e-7\n", '# c\r\n"10","nan"\r\n5;1\r\n7\t3'],
    configs: lambda: [to_text(p) for p in (*map(lingsched.load, PLANS), *map(params, CASES))],
    logs: lambda: [
        "step,lr\n0,0.1\n5,1e-3\n",
        'epoch;loss;learning_rate\n0;1;"0,1"\n1;2;0,5\n',
        '{"step": 1, "lr": [0.1]}\n{"step": 2, "loss": 1}\n',
        '{"log_history": [{"step": 1, "learning_rate": 0.1, "epoch": 0.5}]}',
        "[[1.5, 1, 0.1], [2.5, 2, 0.2]]",
    ],
}
PARSERS = {parser.__name__: parser for parser in SEEDS}


@functools.cache
def _seeds(name):
    return SEEDS[PARSERS[name]]()


def attempts(name, seed):
    """For ever: an input, and the exception that it led to or None."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            text, raised = mangle(rng, _seeds(name)), None
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    PARSERS[name](text, Path(folder))
                except Exception as error:
                    raised = error
            yield text, raised


def search(name, seconds=600):
    """Prints one input for each place that fails, and gives their number."""
    end, faults, count = time.time() + seconds, set(), 0
    for text, error in itertools.takewhile(lambda _: time.time() < end, attempts(name, end)):
        count += 1
        if error is not None and not isinstance(error, ConfigError):
            frames = traceback.extract_tb(error.__traceback__)[:-4:-1]
            place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
            if place not in faults:
                faults.add(place)
                print(f"{place}: {error!a:.150}\n  {text.replace('9' * 5000, '9...')!a:.600}")
    print(f"{name}: {count:,} inputs, {len(faults)} faults")
    return len(faults)


if __name__ == "__main__":
    sys.exit(sum(map(search, sys.argv[1:] or PARSERS)) > 0)
