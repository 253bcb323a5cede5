"""Turns what a plugin returns into the contract's values."""

import json
import math
from collections.abc import Callable
from typing import Any

from .admission import (
    AddAnnotation,
    AddContainer,
    AddEnv,
    AddLabel,
    AddMount,
    AddToleration,
    AddVolume,
    Change,
    Patch,
    PreferNodes,
    RequireNodes,
    SetScheduler,
    Sizing,
)
from .placement import Amounts, Requirement
from .plugin import Refuse
from .wire import Wire


def expect(value: Any, kinds: type | tuple[type, ...], wanted: str) -> Any:
    """The bindings would fail on a wrong type without naming the hook."""
    if isinstance(value, Refuse):
        raise TypeError("raise Refuse, and do not return it")
    if not isinstance(value, kinds):
        raise TypeError(f"{wanted}, not {value!r}")
    return value


def score(given: Any) -> float:
    if not hasattr(given, "__float__"):
        expect(given, float, "a score must be a number")
    if not math.isfinite(given):
        raise ValueError(f"the score {given} is not from 0 to 100")
    return float(given)


def whole(given: Any, what: str) -> int:
    return max(
        0, int(round(expect(given, (int, float), f"{what} must be a number"), 0))
    )


def refusal(wire: Wire, reason: str, retry_at: int | None) -> Any:
    time = None if retry_at is None else whole(retry_at, "retry_at")
    return wire.record("types.Refusal", reason=reason, retry_at=time)


def verdict(wire: Wire, interface: str, judge: Callable[[], str | None]) -> Any:
    path = f"{interface}.Verdict"
    try:
        warning = judge()
    except Refuse as refused:
        return wire.variant(path, "Refuse", str(refused))
    if warning:
        expect(warning, str, "raise Refuse to refuse, or return a warning or None")
        return wire.variant(path, "Warn", warning)
    return wire.variant(path, "Allow")


def requirements(wire: Wire, all_given: list[Requirement]) -> list[Any]:
    return [
        wire.record(
            "types.Requirement",
            key=own.key,
            operator=wire.enum("types.Operator", own.operator),
            values=list(own.values),
        )
        for own in all_given
    ]


def change(wire: Wire, given: Change) -> Any:
    return wire.variant("inject.Change", *_case_of_change(wire, given))


def _case_of_change(wire: Wire, given: Change) -> tuple[str, Any]:
    def item(container: str, value: dict[str, Any], overwrite: bool) -> Any:
        return wire.record(
            "inject.ContainerItem",
            container=container,
            json=json.dumps(value),
            overwrite=overwrite,
        )

    def entry(key: str, value: str, overwrite: bool) -> Any:
        expect(value, str, f"the value of {key} must be text")
        return wire.record("inject.Entry", key=key, value=value, overwrite=overwrite)

    match given:
        case AddContainer(container, role, first):
            return "Container", wire.record(
                "inject.NewContainer",
                role=wire.enum("admission.ContainerRole", role),
                first=first,
                json=json.dumps(container),
            )
        case AddVolume(volume):
            return "Volume", json.dumps(volume)
        case AddMount(name, mount, overwrite):
            return "Mount", item(name, mount, overwrite)
        case AddEnv(name, variable, overwrite):
            return "Env", item(name, variable, overwrite)
        case AddLabel(key, value, overwrite):
            return "Label", entry(key, value, overwrite)
        case AddAnnotation(key, value, overwrite):
            return "Annotation", entry(key, value, overwrite)
        case AddToleration(toleration):
            return "Toleration", json.dumps(toleration)
        case RequireNodes(required):
            return "RequireNodes", requirements(wire, required)
        case PreferNodes(weight, preferred):
            return "PreferNodes", wire.record(
                "inject.Preference",
                weight=weight,
                requirements=requirements(wire, preferred),
            )
        case SetScheduler(name):
            return "SchedulerName", name
    raise TypeError(f"inject returned {given!r}, which is no change such as AddLabel")


def sizing(wire: Wire, given: Sizing) -> Any:
    def amounts(own: Amounts) -> list[Any]:
        return [
            wire.record(
                "types.Amount",
                name=name,
                value=whole(value, f"{name} in millicores or units"),
            )
            for name, value in sorted(own.items())
        ]

    return wire.record(
        "size.Sizing",
        container=given.container,
        resources=wire.record(
            "admission.Requirements",
            requests=amounts(given.resources.requests),
            limits=amounts(given.resources.limits),
        ),
        reason=given.reason,
        advice_only=given.advice_only,
    )


def patch(wire: Wire, given: Patch | None) -> Any:
    if not given:
        return None
    expect(given, (list, dict), "mutate must return a list, a dict or None")
    case = "Json" if isinstance(given, list) else "Merge"
    return wire.variant("mutate.Patch", case, json.dumps(given))
