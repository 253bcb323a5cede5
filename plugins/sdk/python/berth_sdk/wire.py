"""The contract's values, as a component's generated bindings have them or as JSON.

Records are read by their fields' names either way. Cases are named as in `NotIn`.
"""

import enum
import importlib
import re
from typing import Any, Protocol

# The interfaces that only hold types.
IMPORTED = ("types", "admission", "objects")


class Wire(Protocol):
    def case(self, value: Any) -> tuple[str, Any]:
        """The name of an enum's or a variant's case, and what it holds."""

    def record(self, path: str, **fields: Any) -> Any:
        """The path is the interface and the type, as in place.Ranking."""

    def variant(self, path: str, case: str, *payload: Any) -> Any: ...

    def enum(self, path: str, case: str) -> Any: ...

    def ok(self, value: Any) -> Any:
        """What a function returns for this result."""

    def err(self, value: Any) -> Any: ...


class Bindings:
    """Within a component."""

    def __init__(self, interfaces: list[str]) -> None:
        # A component has only the modules that were imported while it was built.
        self.error = importlib.import_module("componentize_py_types").Err
        self.modules = {}
        for name in (each.replace("-", "_") for each in interfaces):
            self.modules[name] = importlib.import_module(f"wit_world.exports.{name}")
        for name in IMPORTED:
            self.modules[name] = importlib.import_module(f"wit_world.imports.{name}")

    def _type(self, path: str) -> Any:
        interface, name = path.split(".")
        return getattr(self.modules[interface], name)

    def case(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, enum.Enum):
            return value.name.title().replace("_", ""), None
        return type(value).__name__.split("_")[1], value.value

    def record(self, path: str, **fields: Any) -> Any:
        return self._type(path)(**fields)

    def variant(self, path: str, case: str, *payload: Any) -> Any:
        return self._type(f"{path}_{case}")(*payload)

    def enum(self, path: str, case: str) -> Any:
        return self._type(path)[re.sub("(?<=.)(?=[A-Z])", "_", case).upper()]

    def ok(self, value: Any) -> Any:
        return value

    def err(self, value: Any) -> Any:
        raise self.error(value)


class Json:
    """In a native process. What is read has a namespace for each JSON object."""

    def case(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, str):
            return value, None
        [(case, payload)] = vars(value).items()
        return case, payload

    def record(self, path: str, **fields: Any) -> Any:
        return fields

    def variant(self, path: str, case: str, *payload: Any) -> Any:
        return {case: payload[0]} if payload else case

    def enum(self, path: str, case: str) -> Any:
        return case

    def ok(self, value: Any) -> Any:
        return {"Ok": value}

    def err(self, value: Any) -> Any:
        return {"Err": value}
