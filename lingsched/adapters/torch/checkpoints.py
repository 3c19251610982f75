"""Carries a driver through the `state_dict` and `load_state_dict` of its optimizer or scheduler."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from lingsched.adapters.torch import links, saving, under_accelerate
from lingsched.adapters.torch.driver import Driver
from lingsched.adapters.torch.links import ParamGroup


class BeforeLoad(NamedTuple):
    """What PyTorch is about to replace, and the state that it is loading."""

    groups: list[ParamGroup]
    was_in_charge: bool
    state_dict: Mapping[str, Any]


def before_save(driver: Driver, optimizer: Any) -> None:
    """Makes the values that are about to be saved those of the saved step."""
    if driver.looks_ahead and driver.is_stale(optimizer) and driver.is_in_charge(optimizer):
        driver.write(optimizer)


def save_into(driver: Driver, state_dict: dict[str, Any]) -> None:
    """Adds the step and the state of any `DevBased` to an optimizer's `state_dict`."""
    saved_groups = state_dict["param_groups"]
    for group in saved_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"] = group["lr"].clone()  # The live one goes on changing.
    record = saving.Record(driver.step, saving.plateaus_of(driver.links.followed))
    if driver.is_auto:
        saving.put_record(saved_groups, record)
    elif driver.step > 0:
        saving.put_beside_groups(state_dict, record)


def before_load(driver: Driver, optimizer: Any, state_dict: Mapping[str, Any]) -> BeforeLoad:
    """What `after_load` will need."""
    # `Accelerator.prepare` loads the state, and accelerate may have been imported only now.
    under_accelerate.reveal_observe()
    driver.link_new_groups(optimizer)
    is_in_charge = driver.is_auto or driver.is_in_charge(optimizer)
    return BeforeLoad(optimizer.param_groups, is_in_charge, state_dict)


def after_load(driver: Driver, optimizer: Any, before: BeforeLoad) -> None:
    """Goes on from an optimizer's checkpoint, with the schedules of the code."""
    groups = optimizer.param_groups
    record = saving.loaded_record(groups, before.state_dict)
    saved_groups = [{**group, "lr": float(group["lr"])} for group in groups]
    saving.keep_from_code(before.groups, groups)
    loads = driver.start_load()
    loads.has_optimizer = True
    if not before.was_in_charge:
        return
    loads.groups = saved_groups
    loads.updates = record.updates
    if record.updates is None and not loads.has_scheduler:
        loads.updates = saving.updates_in_state(optimizer)
    if driver.is_auto:
        driver.reserve_record(optimizer)
        if loads.updates is not None:
            driver.step = loads.updates
        loads.missing_plateaus = saving.restore_plateaus(driver.links.followed, record.plateaus)
    driver.write(optimizer)
    if driver.is_auto and driver.looks_ahead and record.updates and not loads.missing_plateaus:
        saved_rates = [group["lr"] for group in saved_groups]
        saving.warn_of_other_rates(driver.step, saved_rates, driver.rates)


def resume(driver: Driver, optimizer: Any, step: int, *, in_charge: bool) -> None:
    """Goes on from a scheduler's checkpoint, which says whether it was `in_charge`."""
    driver.step = step
    loads = driver.start_load()
    loads.has_scheduler = True
    if in_charge or driver.is_auto:
        driver.write(optimizer)
        return
    driver.rates = []
    # If the optimizer was loaded first, its values were the other scheduler's after all.
    saved = zip(optimizer.param_groups, loads.groups, driver.links.each, strict=False)
    for group, saved_group, link in saved:
        links.write_rate(group, saved_group["lr"])
        for name in link.others:
            links.write(name, group, links.read(name, saved_group))
