"""Finds the schedules in the `params.txt` that Lingvo writes for a whole experiment."""

import re
import warnings
from bisect import bisect_left
from typing import Any

from lingsched import limits
from lingsched.cluster_factory import Cluster
from lingsched.errors import ConfigError, join, reading, under
from lingsched.hyperparams import checking, literals, registry, text, tree
from lingsched.hyperparams.text import Line
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule, Scaled


class Dump:
    """The lines of Params text: of an experiment, of a plan, or of a single schedule."""

    def __init__(self, content: str, file: str) -> None:
        self._file = file
        self._in_use: set[str] = set()
        lines = text.split(content, file)
        self._last_key = lines[-1].key if lines else ""
        self._lines = sorted(lines, key=lambda line: line.key)
        self._keys = [line.key for line in self._lines]
        self._by_key = {line.key: line for line in self._lines}

    def plan(self) -> Plan.Params:
        """Every schedule under its path, with `learning_rate` first."""
        plan = Plan.Params()
        plan._note = {"": self._file}
        if self._text("cls") == registry.text_name(Plan):
            text.assign(plan, self._under(""), None)
            return plan
        paths = self._schedule_paths()
        if not paths:
            raise ConfigError(
                "holds no schedule. Give a Lingvo params.txt, or a config with `schedules:`",
                source=self._file,
            )
        if paths == [""]:
            plan.schedules["learning_rate"] = self._schedule(plan, "", "learning_rate")
            return plan
        found = {path: self._schedule(plan, path, path) for path in paths}
        for index, owner in enumerate(self._learners(paths)):
            name, path = join(owner if index else "", "learning_rate"), join(owner, "lr_schedule")
            self._schedule(plan, path, f"{name}.schedule")
            rate = self._number(join(owner, "learning_rate"), float)
            # The very same Params, so that an override of either changes both.
            plan.schedules[name] = Scaled.Params().Set(schedule=found[path], factor=rate)
            self._in_use |= {name, path}
        plan.schedules.update(found)
        self._warn_if_cut_off(found)
        lengths = (self._number(key, float) for key in ("train.max_steps", "task.train.max_steps"))
        plan.run.length = next((n for n in lengths if n and 0 < n < limits.LAST_STEP), None)
        return plan

    def settle(self, plan: Plan.Params) -> None:
        """The last step of loading, which follows any overrides."""
        self._fill_in_splits(plan)
        for name in [name for name in plan.schedules if self._in_use and name not in self._in_use]:
            try:
                checking.check(plan.schedules[name].Copy())
            except ConfigError as error:
                # An experiment may hold a template that its own code completes.
                if join(name, "cls") in self._by_key:
                    warnings.warn(f"{self._file}: {name} is left out: {error}", stacklevel=2)
                    del plan.schedules[name]

    def _warn_if_cut_off(self, found: dict[str, BaseSchedule.Params]) -> None:
        """Older Lingvo lacks some fields, so a missing one is suspect only where the file ends."""
        for path, params in found.items():
            if self._last_key.startswith(path + "."):
                given = {re.split(r"[.\[]", line.key)[0] for line in self._under(path)}
                if missing := [n for n, v in params.IterParams() if n not in given and v != []]:
                    message = f"{self._file} ends inside {path}, and may be cut off"
                    warnings.warn(f"{message}: {', '.join(missing)} take defaults", stacklevel=2)

    def _fill_in_splits(self, plan: Plan.Params) -> None:
        """Gives schedules that leave their splits open those of the dump's own cluster."""
        params = Cluster.Params()
        known = {"mode", *(f"worker.{name}" for name in params.worker.GetKeys())}
        lines = [line for line in self._under("cluster") if line.key in known]
        if not lines:
            return
        text.assign(params, lines, None)
        with under("cluster"):
            cluster = Cluster(params)
        with cluster:
            for name, root in plan.schedules.items():
                for path, node in tree.nodes(root, f"schedules.{name}"):
                    if isinstance(node, BaseSchedule.Params):
                        with under(path):
                            node._FromCluster()

    def _text(self, key: str) -> str:
        return (self._by_key[key].text or "") if key in self._by_key else ""

    def _number(self, key: str, kind: Any) -> Any:
        if key not in self._by_key:
            index = bisect_left(self._keys, key + " ")
            for line in self._lines[index : index + 1]:
                if line.key.startswith(key + " "):
                    raise ConfigError("is not in <key>:<value> format", key, line.source)
            return None
        with reading(self._by_key[key].source), under(key):
            value = literals.read(self._text(key))
            return checking.conform(value, kind | None, from_file=True)

    def _under(self, path: str) -> list[Line]:
        """The lines beneath `path`, with it removed from their keys."""
        prefix = path and path + "."
        start, stop = (bisect_left(self._keys, prefix + end) for end in ("", "\U0010ffff"))
        return [line._replace(key=line.key[len(prefix) :]) for line in self._lines[start:stop]]

    def _schedule_paths(self) -> list[str]:
        """The outermost schedules. An `lr_schedule` counts even if its class is unknown."""
        found = set()
        for key in self._keys:
            if key == "cls" or key.endswith(".cls"):
                path, spelling = key[:-4], self._text(key).partition(" ")[0]
                known = registry.is_ours(spelling) and "/" in spelling
                if known or registry.find(spelling) or path.endswith("lr_schedule"):
                    found.add(path)
        if "" in found:
            return [""]
        return [
            path
            for path in sorted(found)
            if not any(path[: dot.start()] in found for dot in re.finditer(r"\.", path))
        ]

    def _learners(self, paths: list[str]) -> list[str]:
        """The Params that hold a rate and its schedule. A task's `learner` replaces its own."""
        owners = [
            owner
            for owner, _, name in (path.rpartition(".") for path in paths)
            if name == "lr_schedule"
            and self._number(join(owner, "learning_rate"), float) is not None
        ]
        replaced = {re.sub(r"\.?learner(\[\d+\])?$", "", o) for o in owners if "learner" in o}
        return [owner for owner in owners if "learner" in owner or owner not in replaced]

    def _schedule(self, plan: Plan.Params, path: str, name: str) -> BaseSchedule.Params:
        lines, params = self._under(path), BaseSchedule.Params()
        with under(path):
            text.assign(params, lines, None)
        plan._note.update({f"schedules.{name}.{line.key}": line.source for line in lines})
        return params
