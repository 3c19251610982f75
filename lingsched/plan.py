"""A run's schedules, by name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from lingsched.errors import ConfigError, suggest, under
from lingsched.hyperparams import InstantiableParams, TypedParams, checking, field
from lingsched.optim.section import Optimizer
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, checks

LintCode = Literal[
    "not-finite",
    "negative",
    "zero-rate",
    "jump",
    "warmup-too-long",
    "peak-missed",
    "decay-cut-short",
    "cosine-climbs",
    "unreached",
]


class Plan(Mapping[str, BaseSchedule]):
    """What a config describes: `plan["learning_rate"](step)`, and `plan.total_steps`.

    Attributes:
        params: The Params as they were written.
        run: The facts of the run.
        optimizer: The `optimizer` section with its defaults filled in, or None.
        total_steps: The run's number of updates, or None if it is not given.
    """

    class Params(TypedParams, InstantiableParams["Plan"]):
        run: Run.Params = field(Run.Params(), doc="The facts of the run.")
        schedules: dict[str, BaseSchedule.Params] = field({}, doc="The schedules, by name.")
        optimizer: Optimizer.Params | None = field(None, doc="What the schedules drive.")
        accept: list[LintCode] = field([], doc="The findings of `lingsched check` that are meant.")

    def __init__(self, params: Params) -> None:
        with blaming(params._note):
            self.params: Any = checking.checked_copy(params)
            checks.not_empty("schedules", self.params.schedules)
            if "step" in self.params.schedules:
                raise ConfigError(
                    "has the name of the column of steps. Rename it", "schedules.step"
                )
            with under("run"):
                self.run = Run(**vars(self.params.run))
            self._schedules: dict[str, BaseSchedule] = {}
            for name, schedule in self.params.schedules.items():
                with under(f"schedules.{name}"):
                    self._schedules[name] = schedule.Instantiate(run=self.run)
            section = self.params.optimizer
            self.optimizer = None if section is None else Optimizer(section, self._schedules)
        self.total_steps = self.run.total_steps

    def require_optimizer(self) -> Optimizer:
        """`optimizer`, for a caller that cannot do without it."""
        if self.optimizer is None:
            raise ConfigError("must be set, as in `optimizer: {name: adamw}`", "optimizer")
        return self.optimizer

    def __getitem__(self, name: str) -> BaseSchedule:
        if name not in self._schedules:
            raise KeyError(f"The plan has no schedule {name}: {suggest(name, self._schedules)}")
        return self._schedules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._schedules)

    def __len__(self) -> int:
        return len(self._schedules)

    def __repr__(self) -> str:
        return f"{self.params!r}.Instantiate()"


@contextmanager
def blaming(sources: Mapping[str, str] | None) -> Iterator[None]:
    """Gives any `ConfigError` the source of its field, or of the nearest field around it.

    Args:
        sources: `file:line` or an override, by path. The empty path has the file.
    """
    try:
        yield
    except ConfigError as error:
        around = [p for p in sources or () if (error.path + ".").startswith((p + ".", p + "["))]
        if sources and not error.source:
            error.source = sources[max(around, key=len, default="")]
        raise
