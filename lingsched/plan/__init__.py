"""A plan: a run, its schedules by name, and an optimizer."""

# The submodules hold everything that needs only a plan, such as lint, diff and branch. This file
# imports none of them, so that `import lingsched` does not load NumPy.

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from lingsched.errors import (
    ConfigError,
    InvalidValueError,
    attach_source,
    error_path,
    join,
    suggest,
)
from lingsched.hyperparams import InstantiableParams, TypedParams, checking, field, tree
from lingsched.optim.section import Optimizer
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, checks
from lingsched.schedule.purpose import Purpose

__all__ = ["Conversion", "Plan"]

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
    "out-of-range",
    "decay-rises",
    "decay-ends-early",
    "under-one-step",
    "past-may-move",
    "drives-nothing",
]

RoleName = Literal["rate", "decay", "momentum", "probability", "other"]

PURPOSE_OF_FIELD = {
    "learning_rate": Purpose.RATE,
    "weight_decay": Purpose.DECAY,
    "momentum": Purpose.MOMENTUM,
    "beta1": Purpose.MOMENTUM,
    "beta2": Purpose.MOMENTUM,
}
"""A schedule's purpose, by the optimizer field that it drives."""


class Conversion(NamedTuple):
    """How another tool's config was converted to a plan. A plan keeps this as `conversion`.

    Attributes:
        tool: The tool that the config was recognised as belonging to.
        checked_against: The release of that tool whose formulas and defaults were used.
        assumed: Each default that was used, and any other value that the file does not give.
        left_out: If the file's optimizer could not be converted, a sentence for each cause.
    """

    tool: str
    checked_against: str
    assumed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


class Plan(Mapping[str, BaseSchedule]):
    """Everything that a config describes: a run, its schedules by name, and an optional optimizer.

    Get one from `lingsched.load(path).Instantiate()`, or build its Params in Python. It is a
    read-only mapping from names to schedules.

    >>> from lingsched import schedule
    >>> p = Plan.Params().Set(run={"length": 1000})
    >>> p.schedules["learning_rate"] = schedule.WarmupCosineDecay.Params().Set(peak=1, warmup="10%")
    >>> plan = p.Instantiate()
    >>> plan["learning_rate"](50), plan.total_steps
    (0.5, 1000)

    Attributes:
        params: The Params as they were written.
        run: The run's length, batch size and so on.
        optimizer: The `optimizer` section with its defaults filled in, or None.
        total_steps: The run's number of updates, or None if it is not given.
    """

    class Params(TypedParams, InstantiableParams["Plan"]):
        """The sections of a config."""

        run: Run.Params = field(Run.Params(), doc="The run's length, batch size and so on.")
        schedules: dict[str, BaseSchedule.Params] = field({}, doc="The schedules, by name.")
        optimizer: Optimizer.Params | None = field(
            None, doc="The optimizer that the schedules drive."
        )
        accept: list[LintCode] = field([], doc="The codes of `lingsched check` to ignore.")
        roles: dict[str, RoleName] = field(
            {}, doc="The purpose of each schedule that the optimizer does not use, by name."
        )
        unconverted: list[str] = field(
            [], doc="Why the optimizer of another tool's config was left out, if it was."
        )

    def __init__(self, params: Params) -> None:
        try:
            self._build(params)
        except ConfigError as error:
            if params._origin is not None:
                if _error_comes_from_file(error, params):
                    attach_source(error, params._origin.sources)
                error.path = join(params._origin.key, error.path)
            raise

    def _build(self, params: Params) -> None:
        self.params: Any = checking.checked_copy(params)
        checks.require_not_empty("schedules", self.params.schedules)
        if "step" in self.params.schedules:
            raise ConfigError("is reserved for the step column. Rename it", "schedules.step")
        with error_path("run"):
            self.run = Run.from_params(self.params.run)
        self.total_steps = self.run.total_steps
        self._schedules: dict[str, BaseSchedule] = {}
        for name, schedule in self.params.schedules.items():
            with error_path(f"schedules.{name}"):
                self._schedules[name] = schedule.Instantiate(run=self.run)
        # A built schedule in the Params is shared with this plan, but not with one made from these.
        for _, node in tree.nodes(self.params.schedules):
            node._built = None
        self.optimizer = self._build_optimizer()
        self._check_roles()

    def _check_roles(self) -> None:
        for name, role in self.params.roles.items():
            path = f"roles.{name}"
            if name not in self._schedules:
                raise ConfigError(f"is not a schedule: {suggest(name, self._schedules)}", path)
            fields = self.fields_driven_by(name)
            if fields and role not in [PURPOSE_OF_FIELD[key].value for key in fields]:
                raise ConfigError(
                    f"is {role}, but the optimizer follows it as {fields[0]}. Remove the role", path
                )

    def fields_driven_by(self, name: str) -> list[str]:
        """Returns the fields of the optimizer or its groups that follow the schedule `name`.

        `learning_rate` comes first, if it is among them.
        """
        if self.optimizer is None:
            return []
        section_and_groups = [self.optimizer, *self.optimizer.groups]
        return [
            key
            for key in PURPOSE_OF_FIELD
            if any(settings.schedule_names.get(key) == name for settings in section_and_groups)
        ]

    def _build_optimizer(self) -> Optimizer | None:
        if self.params.optimizer is None:
            return None
        return Optimizer(self.params.optimizer, self._schedules)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # An optimizer section that was pickled by 0.1.0 has no `groups`.
        if self.optimizer is not None and not hasattr(self.optimizer, "groups"):
            self.optimizer = self._build_optimizer()

    @property
    def conversion(self) -> Conversion | None:
        """The tool and the assumptions, if the plan was converted from another tool's config."""
        origin = self.params._origin
        return None if origin is None else origin.conversion

    def require_optimizer(self) -> Optimizer:
        """Returns `optimizer`, or raises `ConfigError` if the plan has none."""
        refuse_unconverted(self.params)
        if self.optimizer is None:
            origin = self.params._origin
            path = "optimizer" if origin is None else join(origin.key, "optimizer")
            raise ConfigError("must be set, as in `optimizer: {name: adamw}`", path)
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


def optimizer_section(plan: Plan) -> Optimizer:
    """Returns the section of a user's plan. A trainer takes Params, so users pass those too."""
    if isinstance(plan, Plan.Params):
        raise ConfigError("is what `load` returns. Call its .Instantiate() first", "plan")
    return plan.require_optimizer()


def refuse_unconverted(params: Plan.Params) -> None:
    """Refuses to train with a plan whose optimizer was lost in a conversion."""
    if params.optimizer is None and params.unconverted:
        raise ConfigError(
            "was left out of this converted plan, so training with it would differ from the "
            f"original. Write that section. It was left out since {params.unconverted[0]}",
            "optimizer",
        )


def as_plan(plan: object) -> Plan:
    """Returns a user's `plan` argument as a plan. A lone schedule is its `learning_rate`."""
    if isinstance(plan, BaseSchedule | BaseSchedule.Params):
        run = plan.run.params if isinstance(plan, BaseSchedule) else Run.Params()
        plan = Plan.Params(run=run, schedules={"learning_rate": plan})
    if isinstance(plan, Plan.Params):
        return plan.Instantiate()
    if not isinstance(plan, Plan):
        with error_path("plan"):
            raise InvalidValueError("a plan, or a plan's Params", plan, "Get one from load")
    return plan


class Origin(NamedTuple):
    """Where a plan's Params came from, so that a later error can name the line.

    Attributes:
        sources: `file:line` or an override, by path. The empty path maps to the file.
        as_loaded: A copy of the Params from before the program could change them.
        key: The plan's own path, if it is part of a larger config.
        conversion: How the plan was converted, if the config was another tool's.
    """

    sources: Mapping[str, str]
    as_loaded: Plan.Params
    key: str = ""
    conversion: Conversion | None = None


def _error_comes_from_file(error: ConfigError, params: Plan.Params) -> bool:
    """Returns whether the error was in the loaded config, and not introduced later in Python."""
    as_loaded = params._origin.as_loaded
    if params == as_loaded:
        return True
    try:
        Plan(as_loaded)
    except ConfigError as original:
        return (original.path, original.problem) == (error.path, error.problem)
    return False
