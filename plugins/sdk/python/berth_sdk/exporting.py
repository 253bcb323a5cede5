"""Makes a class the plugin."""

import sys
from dataclasses import dataclass
from typing import Any

from .guest import Guest
from .hooks import interfaces_of
from .plugin import Plugin
from .wire import Bindings


@dataclass(frozen=True)
class Exported:
    kind: type[Plugin]
    summary: str
    interfaces: list[str]


exported: Exported | None = None


def export(kind: type[Plugin], module: dict[str, Any]) -> None:
    """Makes the class the component's plugin. Pass globals() of app.py."""
    global exported
    summary = (module.get("__doc__") or "").strip()
    exported = Exported(kind, summary, interfaces_of(kind))
    if sys.platform == "wasi":
        guest = Guest(kind, summary, Bindings(exported.interfaces))
        # The runtime calls a name in app.py for each interface, to get its functions.
        for interface in exported.interfaces:
            module[interface.title().replace("-", "")] = lambda: guest
