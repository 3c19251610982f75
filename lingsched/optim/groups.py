"""The groups of an optimizer section, and the assignment of weights to them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lingsched.errors import ConfigError, brief, error_path
from lingsched.hyperparams import TypedParams, field
from lingsched.optim import patterns
from lingsched.optim.settings import Fields, Settings, explicit_values
from lingsched.schedule import BaseSchedule

_COMMON_FIELDS = ("learning_rate", "weight_decay")

Weights = Sequence[tuple[str, int | None]]
"""The path of each weight, and its number of dimensions if that is known."""


class _GroupFields(TypedParams):
    match: str | None = field(
        None, doc="A regular expression, which is searched in a weight's path."
    )
    ndim: int | None = field(None, ge=0, doc="Selects only weights with this many dimensions.")
    lr_scale: float = field(1.0, ge=0, doc="Multiplies the rate.")
    layer_decay: float | None = field(
        None,
        gt=0,
        le=1,
        doc="Multiplies the rate once for each layer below the highest that `match` captures.",
    )
    optional: bool = field(False, doc="Allows the group to match no weight of the model.")


class Group(Settings):
    """An entry of `optimizer.groups`: settings for the weights that `match` and `ndim` select.

    It inherits those of the section's fields that its own optimizer uses, and may override any of
    them. A plan builds these as `plan.optimizer.groups`. They have the section's attributes `name`,
    `values`, `schedules`, `schedule_names` and `exclusion`.

    Args:
        params: The entry.
        section: The settings of the section.
        inherited: The values that the section gives, by field.
        schedules: The plan's schedules.

    Attributes:
        match: The pattern. It is empty if the group selects only by `ndim`.
        ndim: The number of dimensions that its weights must have, or None.
        lr_scale: The multiplier of the learning rate of its weights.
        layer_decay: The further factor for each layer below its highest, or None.
        optional: Whether the group may match no weight.
    """

    # On the class, since a group that was pickled by 0.2.0 lacks them.
    ndim: int | None = None
    optional = False

    # In this order of bases, `match` is the first field of a saved group.
    class Params(Fields, _GroupFields):
        """A selector, scales, and any of the section's fields but those for all weights."""

    def __init__(
        self,
        params: Params,
        section: Settings,
        inherited: Mapping[str, Any],
        schedules: Mapping[str, BaseSchedule],
    ) -> None:
        overrides = explicit_values(params)
        exclude = section.exclusion.patterns if params.exclude is None else params.exclude
        if params.name == "custom" and section.name != "custom":
            # The section's other settings were written for another optimizer.
            inherited = {key: value for key, value in inherited.items() if key in _COMMON_FIELDS}
        super().__init__(
            params.name or section.name, {**inherited, **overrides}, exclude, schedules
        )
        for name in overrides:
            if name not in self.values:
                raise self.unused(name)
        if params.match is None and params.ndim is None:
            raise ConfigError("must be set, unless the group selects its weights by ndim", "match")
        self.match = params.match or ""
        self.ndim = params.ndim
        self.lr_scale = params.lr_scale
        self.layer_decay = params.layer_decay
        self.optional = params.optional
        self._has_own_exclusion = params.exclude is not None
        with error_path("match"):
            captures = patterns.compile_pattern(self.match).groups
        if self.layer_decay is not None and captures == 0:
            raise ConfigError(
                r"must capture a layer's number for layer_decay, as 'blocks/(\d+)/' does", "match"
            )

    @property
    def selector(self) -> str:
        """Which weights the group takes, as text for a person."""
        return format_selector(self.match, self.ndim)

    def selects(self, path: str, ndim: int | None) -> bool:
        """Returns whether the group selects a weight with this `path` and `ndim`."""
        return self.ndim in (None, ndim) and patterns.search(self.match, path) is not None

    def scales(self, paths: Sequence[str]) -> list[float]:
        """Returns the rate multiplier for each of `paths`, which must list the whole group."""
        if self.layer_decay is None:
            return [self.lr_scale] * len(paths)
        layers = [self._parse_layer_index(path) for path in paths]
        highest = max(layers, default=0)
        return [self.lr_scale * self.layer_decay ** (highest - layer) for layer in layers]

    def _parse_layer_index(self, path: str) -> int:
        found = patterns.search(self.match, path)
        captured = found.groups() if found else ()
        # A pattern may also have parentheses around alternatives, such as `(encoder|decoder)`.
        numbers = [text for text in captured if text and text.isdecimal()]
        if len(numbers) != 1:
            raise ConfigError(
                f"must capture one layer's number for layer_decay, but in {path} it captures "
                f"{brief(list(captured))}. Put parentheses around only the layer's digits",
                "match",
            )
        return int(numbers[0])

    def warn_of_unused(self, place: str, members: Sequence[str]) -> None:
        """Warns if the group at `place` has an `exclude` that matches none of its `members`."""
        if members and self._has_own_exclusion:
            self.exclusion.warn_of_unused(members, f"{place}.exclude")

    def check_matches(self, place: str, members: Sequence[str], weights: Weights) -> None:
        """Raises if the group is empty and not `optional`.

        Args:
            place: The group's path in the config.
            members: The paths of the weights that are assigned to the group.
            weights: All the model's weights.
        """
        if members or self.optional:
            return
        if any(self.selects(path, ndim) for path, ndim in weights):
            problem = "matches only weights that an earlier group has taken. Move the group up"
        else:
            listed = [path for path, _ in weights] if self.ndim is None else list(weights)
            problem = f"matches no weight. The weights are {brief(listed)}. Fix the pattern"
        raise ConfigError(
            f"is {self.selector!r}, which {problem}, or set `optional: true` on the group",
            f"{place}.match" if self.ndim is None else place,
        )


def format_selector(match: str, ndim: int | None) -> str:
    """Formats a group's `match` and `ndim`, as in `blocks, ndim 2`."""
    if ndim is None:
        return match
    return f"{match}, ndim {ndim}" if match else f"ndim {ndim}"


class Assignment(NamedTuple):
    """How one weight is trained. `plan.optimizer.assign` returns one for each weight.

    Attributes:
        path: The weight's path.
        group: The index of its group, or None if it uses the section's settings.
        settings: That group, or the section. Its `name` is the optimizer's, and its `values` are
            the settings.
        lr_scale: The multiplier of its rate, including any layer-wise decay.
        excluded: Whether it gets neither decay nor a trust ratio.
    """

    path: str
    group: int | None
    settings: Settings
    lr_scale: float
    excluded: bool

    def rate(self, step: Any) -> Any:
        """Returns the weight's rate at a `step` of any type, before Muon's scaling by shape."""
        return self.settings.schedules["learning_rate"](step) * self.lr_scale


def assign(section: Settings, groups: Sequence[Group], weights: Weights) -> list[Assignment]:
    """Assigns each weight to the first group that selects it, or else to the section."""
    paths = [path for path, _ in weights]
    assignments = [
        Assignment(path, None, section, lr_scale=1.0, excluded=section.exclusion.covers(path))
        for path in paths
    ]
    for index, group in enumerate(groups):
        matched = [
            position
            for position, (path, ndim) in enumerate(weights)
            if assignments[position].group is None and group.selects(path, ndim)
        ]
        with error_path(f"optimizer.groups[{index}]"):
            scales = group.scales([paths[position] for position in matched])
        for position, scale in zip(matched, scales, strict=True):
            path = paths[position]
            excluded = group.exclusion.covers(path)
            assignments[position] = Assignment(path, index, group, scale, excluded)
    return assignments
