"""Makes a class the plugin."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable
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


class Reporting:
    """Ends a failed call with the exception, since the host quotes the last two lines."""

    def __init__(self, guest: Guest, result_error: type[Exception]) -> None:
        self._guest = guest
        self._result_error = result_error

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self._guest, name)

        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except self._result_error:
                raise
            except Exception as problem:  # noqa: BLE001 - whatever it is, the call fails.
                place = name
                for frame, line in traceback.walk_tb(problem.__traceback__):
                    code = frame.f_code
                    if "berth_sdk" not in code.co_filename:
                        place = f"{code.co_name}, {os.path.basename(code.co_filename)}:{line}"
                        print(f"in {place}", file=sys.stderr)
                cause = f"{type(problem).__name__}: {problem}"
                print(f"raised in {place}:\n{cause}", file=sys.stderr, flush=True)
                os.abort()

        return call


exported: Exported | None = None


def export(kind: type[Plugin], module: dict[str, Any]) -> None:
    """Makes the class the component's plugin. Pass globals() of app.py."""
    global exported
    summary = (module.get("__doc__") or "").strip()
    exported = Exported(kind, summary, interfaces_of(kind))
    # datetime.strptime imports this on first use, which a component cannot.
    importlib.import_module("_strptime")
    if sys.platform == "wasi":
        bindings = Bindings(exported.interfaces)
        guest = Reporting(Guest(kind, summary, bindings), bindings.error)
        # The runtime calls a name in app.py for each interface, to get its functions.
        for interface in exported.interfaces:
            module[interface.title().replace("-", "")] = lambda: guest
