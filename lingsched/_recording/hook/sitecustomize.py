"""Appends a row to the file in `LINGSCHED_RECORD` for each update of a PyTorch optimizer.

Python imports a module of this name at start-up. It may be any Python from 3.8, so this file uses
nothing from lingsched, and waits for the program to import PyTorch. docs/record.md has the format.
"""

from __future__ import annotations

import atexit
import functools
import importlib
import importlib.util
import json
import math
import numbers
import os
import re
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 1
PATH_VARIABLE = "LINGSCHED_RECORD"
STOP_VARIABLE = "LINGSCHED_RECORD_MAY_STOP"

_SETTINGS = ("learning_rate", "weight_decay", "momentum", "beta1", "beta2")
_PLAIN_TYPES = frozenset([float, int, type(None)])
# torch.distributed.checkpoint and DeepSpeed allocate an optimizer's state by calling its `step`.
_STATE_ALLOCATOR = re.compile(r"_init_optim_state|initialize_optimizer_states")

torch: Any = None  # Set once the program has imported it.


class Update:
    """What was applied during the outermost call of a `step`, and the calls nested in it.

    Attributes:
        owners: The objects whose `step` is running, from the outermost.
        optimizer: The first optimizer whose `step` has returned.
        groups: The `_SETTINGS` of each parameter group, by the identity of its first weight.
        overflow: A tensor that is not 0 if `GradScaler` had a fused optimizer skip the update.
        copies: A CUDA event for each value that is on its way from a GPU.
    """

    def __init__(self) -> None:
        self.owners: list[Any] = []
        self.optimizer: Any = None
        self.groups: dict[int, tuple[Any, ...]] = {}
        self.overflow: Any = None
        self.copies: list[Any] = []

    def add(self, optimizer: Any) -> None:
        """Adds the groups of an optimizer that has stepped, unless one that it wraps had them."""
        if self.optimizer is None:
            self.optimizer = optimizer
            if "found_inf" in optimizer.__dict__:
                self.overflow = self._snapshot(optimizer.found_inf)
        for group in optimizer.param_groups:
            weights = group["params"]
            # ZeRO steps one group at a time, and at stage 3 empties the others.
            if weights or not self.owners:
                self.groups.setdefault(id(weights[0] if weights else group), self._settings(group))

    def _settings(self, group: dict[str, Any]) -> tuple[Any, ...]:
        betas = group.get("betas")
        betas = betas[:2] if isinstance(betas, (tuple, list)) else ()
        values = (group.get("lr"), group.get("weight_decay"), group.get("momentum"), *betas)
        if _PLAIN_TYPES.issuperset(map(type, values)):
            return values
        return tuple(map(self._snapshot, values))

    def _snapshot(self, value: Any) -> Any:
        """Returns a float, a tensor that a GPU has yet to fill, or None if it is no number."""
        if isinstance(value, numbers.Real):
            return float(value)
        if not torch.is_tensor(value) or value.numel() != 1:
            return None
        if not value.is_cuda:
            return float(value.detach())
        copy = value.detach().to("cpu", non_blocking=True)
        self.copies.append(torch.cuda.current_stream(value.device).record_event())
        return copy

    def wait(self) -> None:
        """Waits until every value has arrived, and makes it a float."""
        while self.copies:
            self.copies.pop().synchronize()
        self.groups = {key: tuple(map(self._snapshot, each)) for key, each in self.groups.items()}


class Rows:
    """Numbers the updates of one optimizer, and formats them.

    Args:
        index: Tells the optimizers of a process apart.
        may_begin_run: Whether the record has no rows yet. If it has, an optimizer with no state
            may have joined or resumed the run at any step.
    """

    def __init__(self, index: int, may_begin_run: bool) -> None:
        self.state_version: object = None  # As of `set_step`.
        self._suffix = f"/optimizer{index}" if index else ""
        self._may_begin_run = may_begin_run
        self._step = 0
        self._knows_step = False
        self._distinct_groups = {0}

    def set_step(self, updates_made: int, state_version: object) -> None:
        """Takes the optimizer's own count, which includes the update that is formatted next."""
        self._knows_step = updates_made > 1 or (updates_made == 1 and self._may_begin_run)
        if self._knows_step:
            self._step = updates_made - 1
        self._may_begin_run = False
        self.state_version = state_version

    def format(self, update: Update) -> str:
        """Returns the next row. It has each group that has ever differed from those before it."""
        row = f'{{"lingsched_record": {FORMAT_VERSION}, "step": {self._step}'
        if not self._knows_step:
            row += ', "steps_from": "process"'
        written = set()
        for index, settings in enumerate(update.groups.values()):
            if index in self._distinct_groups or settings not in written:
                self._distinct_groups.add(index)
                written.add(settings)
                suffix = f"{self._suffix}/group{index}" if index else self._suffix
                row += _format_rate(settings[0], suffix) + _format_others(settings[1:], suffix)
        self._step += 1
        return row + "}\n"


# `json.dumps` of a whole row would take a tenth as long as a small update does.
def _format_rate(rate: float | None, suffix: str) -> str:
    if rate is None:
        return ""
    return f', "{_SETTINGS[0]}{suffix}": {rate if math.isfinite(rate) else json.dumps(rate)}'


@functools.lru_cache(maxsize=1024)
def _format_others(values: tuple[float | None, ...], suffix: str) -> str:
    pairs = [pair for pair in zip(_SETTINGS[1:], values) if pair[1] is not None]  # noqa: B905
    return "".join(f', "{name}{suffix}": {json.dumps(value)}' for name, value in pairs)


class Recorder:
    """Writes the updates of every optimizer in this process to one file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._is_active = True
        self._updates: dict[int, Update] = {}  # By thread.
        self._rows: weakref.WeakKeyDictionary[Any, Rows] = weakref.WeakKeyDictionary()
        self._optimizer_count = 0
        self.load_count = 0  # Of any optimizer's state.
        self._pending: deque[tuple[Rows, Update]] = deque()
        atexit.register(self.guarded, self._write, True)

    def guarded(self, function: Callable[..., None], *args: Any) -> None:
        """Calls a function. If it fails, the recording ends, and the training goes on."""
        if not self._is_active:
            return
        try:
            function(*args)
        except Exception as error:
            self._is_active = False
            print(f"lingsched: recording stopped, and the run goes on: {error!r}", file=sys.stderr)

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle copies a script's classes with their methods. The copy has False for this.
        return bool, ()

    def observe(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a `step` method that is recorded."""
        # Compiled code would be traced again for each step number, so it calls out for these.
        self._uncompiled = torch.compiler.disable(self.guarded)
        self._is_compiling = torch._dynamo.is_compiling
        self._is_full_graph = torch.compiler.assume_constant_result(_is_full_graph)

        @functools.wraps(step)
        def observed(owner: Any, *args: Any, **kwargs: Any) -> Any:
            is_compiling = self and self._is_compiling()
            # In a full graph, calling out would be an error.
            if not self or (is_compiling and self._is_full_graph()):
                return step(owner, *args, **kwargs)
            guarded = self._uncompiled if is_compiling else self.guarded
            guarded(self._enter, owner)
            has_returned = False
            try:
                result = step(owner, *args, **kwargs)
                has_returned = True
            finally:
                guarded(self._exit, owner, has_returned)
            return result

        return observed

    def _enter(self, owner: Any) -> None:
        thread = threading.get_ident()
        if thread not in self._updates:
            self._updates[thread] = Update()
        self._updates[thread].owners.append(owner)

    def _exit(self, owner: Any, has_returned: bool) -> None:
        update = self._updates[threading.get_ident()]
        update.owners.pop()
        if not update.owners:
            del self._updates[threading.get_ident()]
        # A `step` that calls `super().step()` is one update. A captured one is none yet.
        if not has_returned or owner in update.owners or _is_capturing_cuda_graph():
            return
        if isinstance(owner, torch.optim.Optimizer):
            update.add(owner)
        if not update.owners and update.optimizer is not None:
            self._record(owner, update)

    def _record(self, owner: Any, update: Update) -> None:
        rows = self._rows.get(owner)
        if rows is None:
            callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
            if any(map(_STATE_ALLOCATOR.fullmatch, callers)):
                return
            if _rank() != 0:
                self._is_active = False
                return
            is_empty = not (os.path.exists(self._path) and os.path.getsize(self._path))
            rows = self._rows[owner] = Rows(self._optimizer_count, may_begin_run=is_empty)
            self._optimizer_count += 1
        # Loading a checkpoint replaces the state. Only then, and at first, is a GPU waited for.
        version = id(update.optimizer.state), self.load_count
        if version != rows.state_version:
            self._write(waits=True)
            update.wait()
            if update.overflow:
                return
            rows.set_step(_updates_made(owner, update.optimizer), version)
        self._pending.append((rows, update))
        self._write(waits=False)

    def _write(self, waits: bool) -> None:
        """Writes the pending updates. Unless it `waits`, only those whose values have arrived."""
        while self._pending:
            rows, update = self._pending[0]
            if update.copies:
                if not waits and not all(event.query() for event in update.copies):
                    return
                update.wait()
            self._pending.popleft()
            if update.overflow:
                continue
            if self._descriptor is None:
                self._descriptor = os.open(
                    self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666
                )
            # One unbuffered write for each row, so that a killed run loses none.
            os.write(self._descriptor, rows.format(update).encode())


def _is_full_graph() -> bool:
    """Whether the code that is being compiled has `fullgraph=True`."""
    try:
        return bool(torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().one_graph)
    except AttributeError:  # Nothing is being traced just now.
        return False


def _is_capturing_cuda_graph() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _rank() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    return int(os.environ.get("RANK") or 0)


def _updates_made(owner: Any, optimizer: Any) -> int:
    """Returns the count that a checkpoint would restore, or 0 if there is none, as in SGD."""
    if not isinstance(owner, torch.optim.Optimizer):  # DeepSpeed's engine.
        return int(owner.global_steps - owner.skipped_steps)
    # Apex counts in the group. A weight that had no gradient in some updates has a lower count.
    entries = [*optimizer.state.values(), *optimizer.param_groups]
    counts = [int(each["step"]) for each in entries if isinstance(each, dict) and "step" in each]
    return max(counts, default=0)


def _patch_optimizer(recorder: Recorder, module: Any) -> None:
    """Observes each class's `step` from inside its hooks, since those may change the rate."""
    global torch
    torch = sys.modules["torch"]
    add_hooks, set_state = module.Optimizer.profile_hook_step, module.Optimizer.__setstate__

    def observe_and_add_hooks(step: Any) -> Any:
        steps = [step]
        recorder.guarded(lambda: steps.append(recorder.observe(step)))
        return add_hooks(steps[-1])

    @functools.wraps(set_state)
    def count_and_set_state(optimizer: Any, state: Any) -> None:
        recorder.load_count += 1
        set_state(optimizer, state)

    module.Optimizer.profile_hook_step = staticmethod(observe_and_add_hooks)
    module.Optimizer.__setstate__ = count_and_set_state


def _patch_deepspeed(recorder: Recorder, module: Any) -> None:
    """Makes the engine's update the outermost `step`, since ZeRO makes one call for each group."""
    engine = module.DeepSpeedEngine
    engine._take_model_step = recorder.observe(engine._take_model_step)


def _patch_data_loader(recorder: Recorder, module: Any) -> None:
    """Takes a loader's workers out of the group that is stopped, or the trainer would crash."""
    set_handlers = module._set_worker_signal_handlers

    def leave_group_and_set_handlers() -> None:
        recorder.guarded(os.setpgid, 0, 0)  # A worker ends by itself once its parent has.
        set_handlers()

    if STOP_VARIABLE in os.environ:
        module._set_worker_signal_handlers = leave_group_and_set_handlers


class ImportHook:
    """A finder for `sys.meta_path` that patches some modules once they have been imported."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._patches = {
            "torch.optim.optimizer": _patch_optimizer,
            "torch.utils.data._utils.signal_handling": _patch_data_loader,
            "deepspeed.runtime.engine": _patch_deepspeed,
        }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Returns the spec that the other finders give, with a loader that patches the module."""
        if name not in self._patches:
            return None
        patch = self._patches.pop(name)
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            if module.__name__ == name:  # A loader may serve other modules too.
                self._recorder.guarded(patch, self._recorder, module)

        spec.loader.exec_module = execute_and_patch
        return spec


def _run_hidden_sitecustomize() -> None:
    """Takes this folder off the path, and imports the module of this name that it was hiding."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    if PATH_VARIABLE in os.environ:
        sys.meta_path.insert(0, ImportHook(Recorder(os.environ[PATH_VARIABLE])))
    _run_hidden_sitecustomize()
