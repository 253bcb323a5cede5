"""Serves app.py to `berth plugin test`, with no component to build.

The first line of output lists the plugin's interfaces. Each line of input is then a call,
as [instance, function, arguments, context], and gets a line with its result.
"""

import datetime
import importlib
import json
import os
import random
import signal
import sys
import time
import traceback
from types import SimpleNamespace
from typing import Any, NoReturn

from . import exporting
from .guest import Guest
from .hooks import PluginError
from .wire import Json

# The sandbox's default limit, since nothing here counts fuel.
TIMEOUT_SECONDS = 5

decision_seconds = 0.0


class StillDatetime(datetime.datetime):
    @classmethod
    def now(cls, tz: datetime.tzinfo | None = None) -> "StillDatetime":
        return cls.fromtimestamp(decision_seconds, tz)

    @classmethod
    def utcnow(cls) -> "StillDatetime":
        return cls.now()


def stop_the_clocks() -> None:
    """As in the sandbox, they stand at the decision's time, in UTC."""
    os.environ["TZ"] = "UTC"
    time.tzset()
    vars(datetime).update(datetime=StillDatetime)
    vars(time).update(
        time=lambda: decision_seconds,
        time_ns=lambda: round(decision_seconds * 1000) * 1_000_000,
        sleep=lambda _: None,
    )


class NoImports:
    """A component has only the modules that were imported while it was built."""

    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> None:
        if not name.startswith("encodings."):
            raise ImportError(
                f"import {name} at the top of a file, since a hook cannot"
            )


def give_up(*_: Any) -> NoReturn:
    raise TimeoutError(f"the call took more than {TIMEOUT_SECONDS} seconds")


def load() -> exporting.Exported:
    try:
        importlib.import_module("app")
    except PluginError as problem:
        sys.exit(f"app.py: {problem}")
    if exporting.exported is None:
        sys.exit("app.py: it must end with export(YourPlugin, globals())")
    return exporting.exported


def call(guest: Guest, function: str, arguments: list[Any]) -> Any:
    signal.alarm(TIMEOUT_SECONDS)
    sys.meta_path.insert(0, NoImports)
    try:
        return getattr(guest, function)(*arguments)
    finally:
        sys.meta_path.remove(NoImports)
        signal.alarm(0)


def answer(guest: Guest, function: str, arguments: list[Any]) -> str:
    try:
        return json.dumps({"Ok": call(guest, function, arguments)}, default=list)
    except (Exception, SystemExit):  # noqa: BLE001 - whatever it is, the call fails.
        return json.dumps({"Err": traceback.format_exc()})


def main() -> None:
    global decision_seconds
    # What the plugin prints must not mix with the answers.
    answers, sys.stdout = sys.stdout, sys.stderr
    stop_the_clocks()
    signal.signal(signal.SIGALRM, give_up)
    own = load()
    print(json.dumps(own.interfaces), file=answers, flush=True)
    guests: dict[int, Guest] = {}
    for line in sys.stdin.buffer:
        asked = json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields))
        instance, function, arguments, context = asked
        decision_seconds = context.time / 1000
        random.seed(context.seed)
        guest = guests.setdefault(instance, Guest(own.kind, own.summary, Json()))
        print(answer(guest, function, arguments), file=answers, flush=True)


if __name__ == "__main__":
    main()
