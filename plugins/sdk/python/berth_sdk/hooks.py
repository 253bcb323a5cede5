"""Finds the hooks of a plugin's class, and the methods that only look like hooks."""

import difflib
import inspect
from collections.abc import Iterator
from types import CodeType

from .plugin import Plugin

# The interfaces of the contract that each method needs.
INTERFACES: dict[str, tuple[str, ...]] = {
    "inject": ("inject",),
    "mutate": ("mutate",),
    "size": ("size",),
    "validate": ("validate",),
    "validate_review": ("validate",),
    "validate_object": ("validate-object",),
    "before_scoring": (),
    "score": ("place", "nodes"),
    "choose_gpus": ("place", "nodes"),
    "place_group": ("place-group", "nodes"),
    "rank_devices": ("rank-devices", "nodes"),
    "observe": ("observe", "nodes"),
    "predict": ("predict", "nodes"),
    "delay": ("order-queue", "nodes"),
    "victim_cost": ("victim-cost", "nodes"),
    "choose": ("choose",),
    "order": ("order",),
    "refresh": ("facts",),
    "save": ("checkpoint",),
    "restore": ("checkpoint",),
}

# Names from kube-scheduler and from the contract, each with what takes its place.
FOREIGN = {
    "filter": "score and raise Refuse there",
    "place": "score",
    "prioritize": "score",
    "prefilter": "before_scoring",
    "prescore": "before_scoring",
    "prepare": "before_scoring",
    "admit": "validate",
    "less": "delay",
    "orderqueue": "delay",
    "cost": "victim_cost",
    "reserve": "observe",
    "bind": "observe",
    "postbind": "observe",
    "facts": "refresh",
    "checkpoint": "save",
    "configure": "__init__",
    "needs": "node_labels",
}


class PluginError(Exception):
    """The class cannot be a plugin as it is written."""


def interfaces_of(kind: type[Plugin]) -> list[str]:
    """What the component is to export."""
    _check_lookalikes(kind)
    own = [
        name for name in INTERFACES if getattr(kind, name) is not getattr(Plugin, name)
    ]
    for name in own:
        _check_signature(kind, name)
    if ("save" in own) != ("restore" in own):
        raise PluginError(f"{kind.__name__} needs both save and restore, or neither")
    found = {interface for name in own for interface in INTERFACES[name]}
    if not found - {"facts", "checkpoint"}:
        raise PluginError(f"{kind.__name__} has no hook, such as score or validate")
    return sorted({"lifecycle", *found})


def _check_signature(kind: type[Plugin], name: str) -> None:
    wanted = list(inspect.signature(getattr(Plugin, name)).parameters)
    is_plain = inspect.isfunction(inspect.getattr_static(kind, name))
    try:
        inspect.signature(getattr(kind, name)).bind(*wanted[0 if is_plain else 1 :])
    except TypeError:
        raise PluginError(
            f"{kind.__name__}.{name} has the name of a hook, so it must be "
            f"{name}({', '.join(wanted)}); rename it if it is a helper"
        ) from None


def _check_lookalikes(kind: type[Plugin]) -> None:
    """A helper that the class itself uses may have any name."""
    members = {
        name: member
        for each in kind.__mro__
        if each not in (Plugin, object)
        for name, member in vars(each).items()
    }
    functions = (getattr(member, "__func__", member) for member in members.values())
    used = {
        name
        for function in functions
        if inspect.isfunction(function)
        for name in _names_in(inspect.unwrap(function).__code__)
    }
    known = [name for name in vars(Plugin) if not name.startswith("_")]
    for name in members:
        if name.startswith("_") or name in known or name in used:
            continue
        if meant := _resembled(name, known):
            raise PluginError(
                f"{kind.__name__}.{name} is never called or read by berth; "
                f"write {meant}, or begin its name with _ if it is a helper"
            )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _resembled(name: str, known: list[str]) -> str | None:
    similar = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
    first_word = name.lower().split("_")[0]
    return (
        FOREIGN.get(name.lower().replace("_", ""))
        or next(iter(similar), None)
        or FOREIGN.get(first_word)
        or (first_word if first_word in INTERFACES else None)
    )
