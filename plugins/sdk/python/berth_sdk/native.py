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


def answer(guest: Guest, function: str, arguments: list[Any]) -> str:
    signal.alarm(TIMEOUT_SECONDS)
    try:
        result = getattr(guest, function)(*arguments)
        return json.dumps({"Ok": result}, allow_nan=False, default=list)
    except Exception:  # noqa: BLE001 - whatever the plugin raises is its failure.
        return json.dumps({"Err": traceback.format_exc()})
    finally:
        signal.alarm(0)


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
        call = json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields))
        instance, function, arguments, context = call
        decision_seconds = context.time / 1000
        random.seed(context.seed)
        guest = guests.setdefault(instance, Guest(own.kind, own.summary, Json()))
        print(answer(guest, function, arguments), file=answers, flush=True)


if __name__ == "__main__":
    main()
