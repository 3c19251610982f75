"""Loads a plan from Params text, such as the `params.txt` that Lingvo writes for an experiment."""

import re
import sys
import warnings
from bisect import bisect_left

from lingsched import limits
from lingsched.cluster_factory import Cluster
from lingsched.errors import ConfigError, attaching_sources, error_path, error_source, join
from lingsched.hyperparams import checking, literals, registry, text, tree
from lingsched.hyperparams.text import Line
from lingsched.plan import Plan
from lingsched.plan.file_format import loading, overrides
from lingsched.schedule import BaseSchedule, Scaled, resolve

_LENGTH_KEYS = ("train.max_steps", "task.train.max_steps")
_LEARNER_SUFFIX = re.compile(r"\.?learner(\[\d+\])?$")
_ADAPTER_CLASS = "type/lingsched.adapters.lingvo/Schedule"
_SOURCE_MODULE = re.compile(rf"^type/{re.escape(registry.SCHEDULES)}\.\w+/")


def load(content: str, file: str, edits: list[overrides.Override]) -> Plan.Params:
    """Returns the Params of the plan in the Params text `content`, after the overrides `edits`."""
    dump = _Dump(content, file)
    plan = dump.plan()
    sources = overrides.apply(plan, edits, dump.sources)
    with attaching_sources(sources):
        dump.finalize(plan)
    return loading.attach_origin(plan, sources)


class _Dump:
    """The lines of Params text: of an experiment, of a plan, or of a single schedule.

    Attributes:
        sources: The file and line of each field that `plan` has read, by its path in the plan.
    """

    def __init__(self, content: str, file: str) -> None:
        self.sources = {"": file}
        self._file = file
        self._used_by_learners: set[str] = set()
        in_file_order = text.split_lines(content, file)
        self._last_key = in_file_order[-1].key if in_file_order else ""
        # Sorted, so that the lines under a path are found by bisection.
        self._lines = sorted(_unwrap_adapters(in_file_order), key=lambda line: line.key)
        self._keys = [line.key for line in self._lines]
        self._by_key = {line.key: line for line in self._lines}

    def plan(self) -> Plan.Params:
        """Builds a plan in which each schedule is named by its path, with `learning_rate` first."""
        plan = Plan.Params()
        if self._text("cls") == registry.text_name(Plan):
            text.assign(plan, self._lines_under(""), None)
            return plan
        paths = self._schedule_paths()
        if not paths:
            raise ConfigError(
                "contains no schedule. Give a Lingvo params.txt, or a config with `schedules:`",
                source=self._file,
            )
        if paths == [""]:
            plan.schedules["learning_rate"] = self._parse_schedule("", name="learning_rate")
            return plan
        schedules = {path: self._parse_schedule(path, name=path) for path in paths}
        plan.schedules = self._learning_rates(schedules) | schedules
        plan.run.length = self._run_length()
        return plan

    def finalize(self, plan: Plan.Params) -> None:
        """Completes the plan. This runs after the overrides, which may supply missing fields."""
        self._check_not_truncated(plan)
        self._fill_in_splits(plan)
        if self._used_by_learners:
            self._drop_incomplete_schedules(plan)

    def _learning_rates(
        self, schedules: dict[str, BaseSchedule.Params]
    ) -> dict[str, BaseSchedule.Params]:
        """Returns each learner's `learning_rate` times its `lr_schedule`."""
        rates: dict[str, BaseSchedule.Params] = {}
        for learner in self._learners(list(schedules)):
            rate_path = join(learner, "learning_rate")
            schedule_path = join(learner, "lr_schedule")
            name = rate_path if rates else "learning_rate"
            # Shares the schedule's Params object, so that an override of either changes both.
            rates[name] = Scaled.Params().Set(
                schedule=schedules[schedule_path], factor=self._parse_number(rate_path)
            )
            self._record_sources(schedule_path, name=f"{name}.schedule")
            self._used_by_learners |= {name, schedule_path}
        return rates

    def _run_length(self) -> float | None:
        for key in _LENGTH_KEYS:
            steps = self._parse_number(key)
            # An experiment with no end has 0 here, or a huge number.
            if steps is not None and 0 < steps < limits.LAST_STEP:
                return steps
        return None

    def _drop_incomplete_schedules(self, plan: Plan.Params) -> None:
        """Drops unused templates: schedules that only the experiment's own code would complete."""
        for name, params in list(plan.schedules.items()):
            is_from_the_dump = join(name, "cls") in self._by_key
            if name in self._used_by_learners or not is_from_the_dump:
                continue
            try:
                resolve.require_complete(params)
            except ConfigError as error:
                warnings.warn(f"{self._file}: {name} is skipped: {error}", stacklevel=2)
                del plan.schedules[name]

    def _check_not_truncated(self, plan: Plan.Params) -> None:
        """Raises if the file ends inside a schedule, whose other fields would take defaults.

        Older Lingvo lacks some fields, so only those that sort after the last line are suspect.
        """
        for name, root in plan.schedules.items():
            for path, params in tree.nodes(root, name):
                if not self._last_key.startswith(path + "."):
                    continue
                # Lingvo writes no line for an empty list.
                unset = [n for n, v in params.IterParams() if v != [] and n not in params._assigned]
                missing = sorted(n for n in unset if join(path, n) > self._last_key)
                if missing:
                    raise ConfigError(
                        f"ends inside {path}, without {', '.join(missing)}, so it may be "
                        "truncated. Use the whole file, or set each of them, as in "
                        f"--set schedules.{path}.{missing[0]}=...",
                        source=self._file,
                    )

    def _fill_in_splits(self, plan: Plan.Params) -> None:
        """Fills in any unset `num_splits` or `num_replicas` from the dump's own cluster."""
        params = Cluster.Params()
        known = {"mode", *(f"worker.{name}" for name in params.worker.GetKeys())}
        cluster_lines = [line for line in self._lines_under("cluster") if line.key in known]
        if not cluster_lines:
            return
        text.assign(params, cluster_lines, None)
        with error_path("cluster"):
            cluster = Cluster(params)
        with cluster:
            for name, root in plan.schedules.items():
                for path, node in tree.nodes(root, f"schedules.{name}"):
                    if isinstance(node, BaseSchedule.Params):
                        with error_path(path):
                            node._FromCluster()

    def _text(self, key: str) -> str:
        if key not in self._by_key:
            return ""
        return self._by_key[key].text or ""

    def _parse_number(self, key: str) -> float | None:
        """Returns the number at `key`, or None if it is unset or has no line."""
        if key not in self._by_key:
            self._check_malformed_line(key)
            return None
        with error_source(self._by_key[key].source), error_path(key):
            value = literals.parse_value(self._text(key))
            number: float | None = checking.coerce(value, float | None, from_file=True)
        return number

    def _check_malformed_line(self, key: str) -> None:
        """Rejects a line with no colon, such as `max_steps 100`, so it is not silently ignored."""
        prefix = key + " "
        index = bisect_left(self._keys, prefix)
        if index < len(self._keys) and self._keys[index].startswith(prefix):
            raise ConfigError("is not in <key>:<value> format", key, self._lines[index].source)

    def _lines_under(self, path: str) -> list[Line]:
        """Returns the lines under `path`, with that prefix removed from their keys."""
        prefix = f"{path}." if path else ""
        start = bisect_left(self._keys, prefix)
        stop = bisect_left(self._keys, prefix + chr(sys.maxunicode))
        return [line._replace(key=line.key[len(prefix) :]) for line in self._lines[start:stop]]

    def _schedule_paths(self) -> list[str]:
        """Returns the paths of the outermost schedules."""
        found = set()
        for key in self._keys:
            path, _, name = key.rpartition(".")
            if name == "cls" and self._is_schedule(path):
                found.add(path)
        if "" in found:
            return [""]
        return [path for path in sorted(found) if found.isdisjoint(_ancestor_paths(path))]

    def _is_schedule(self, path: str) -> bool:
        """An `lr_schedule` counts even if its class is unknown, so that the error can name it."""
        class_name = self._text(join(path, "cls")).partition(" ")[0]
        is_in_a_schedule_module = "/" in class_name and registry.is_in_schedule_module(class_name)
        is_registered = registry.find(class_name) is not None
        return is_in_a_schedule_module or is_registered or path.endswith("lr_schedule")

    def _learners(self, paths: list[str]) -> list[str]:
        """Returns the paths that have a rate and its schedule. A `learner` overrides its task's."""
        owners = []
        for path in paths:
            owner, _, name = path.rpartition(".")
            if (
                name == "lr_schedule"
                and self._parse_number(join(owner, "learning_rate")) is not None
            ):
                owners.append(owner)
        replaced = {_LEARNER_SUFFIX.sub("", owner) for owner in owners if "learner" in owner}
        return [owner for owner in owners if "learner" in owner or owner not in replaced]

    def _parse_schedule(self, path: str, name: str) -> BaseSchedule.Params:
        """Parses the schedule at `path` in the dump, which the plan will call `name`."""
        params = BaseSchedule.Params()
        with error_path(path):
            text.assign(params, self._lines_under(path), None)
        self._record_sources(path, name)
        return params

    def _record_sources(self, path: str, name: str) -> None:
        for line in self._lines_under(path):
            self.sources[f"schedules.{name}.{line.key}"] = line.source


def _unwrap_adapters(lines: list[Line]) -> list[Line]:
    """Rewrites the lines of each `adapters.lingvo.Schedule` as those of the schedule itself."""
    adapters = {line.key for line in lines if line.text == _ADAPTER_CLASS}
    if not adapters:
        return lines
    result = []
    for line in lines:
        path, _, name = line.key.rpartition(".")
        if name == "schedule_cls" and join(path, "cls") in adapters:
            adapters.remove(join(path, "cls"))
            line = line._replace(key=join(path, "cls"))
        elif line.text == _ADAPTER_CLASS:
            continue
        if line.text is not None:
            # Lingvo names a class by its source file, and not by its public module.
            line = line._replace(text=_SOURCE_MODULE.sub(f"type/{registry.SCHEDULES}/", line.text))
        result.append(line)
    for line in lines:
        if line.key in adapters:
            raise ConfigError(
                "has no schedule_cls, so the file may be truncated. Use the whole file",
                line.key.rpartition(".")[0],
                line.source,
            )
    return result


def _ancestor_paths(path: str) -> list[str]:
    """Returns `a` and `a.b` for `a.b.c`."""
    return [path[: dot.start()] for dot in re.finditer(r"\.", path)]
