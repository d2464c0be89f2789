"""Reads a method or a preconditioner with its options, such as `schwarz:overlap=2,solver=ilut,solver.drop=1e-4`.

The options are the fields of its dataclass, and their annotations say how to read the values.
"""

import dataclasses
import re
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from psbd.precond.base import NOT_TEXT
from psbd.solvers.auto import Auto
from psbd.utils import checks
from psbd.utils.errors import InputError

Table = Mapping[str, type]

_WORDS: dict[type, dict[str, Any]] = {bool: {"true": True, "false": False}, NoneType: {"none": None}}
_KINDS = {int: "an integer", float: "a number", bool: "true or false", NoneType: "none"}


def parse(text: str, table: Table, what: str) -> Any:
    """Return the object for `NAME` or `NAME:OPTION=VALUE,...`, where the name is `auto` or one of the table's."""
    table = {"auto": Auto, **table}
    name, colon, rest = text.partition(":")
    kind, settings = table[checks.known_name(name, table, what)], {}
    given = re.split(r",(?=[^,]*=)", rest) if colon else []  # other commas are a tuple's
    try:
        for setting in given:
            option, equals, value = (part.strip() for part in setting.partition("="))
            if not equals:
                raise InputError(f"{setting!r} is not of the form OPTION=VALUE; {_offer(kind())}")
            option = option.replace("-", "_")
            if option in settings:
                raise InputError(f"option {option!r} is given twice")
            settings[option] = value
        return _changed(kind(), settings, table)
    except InputError as error:
        raise InputError(f"{what} {text!r}: {error}") from None


def spelled(choice: Any) -> str:
    """Return the text that `parse` reads as this object, with all its options."""
    settings = ",".join(_settings(choice))
    return f"{_name(choice)}:{settings}" if settings else _name(choice)


def listing(table: Table) -> list[str]:
    """Return the choices that have options, with their defaults."""
    return [spelled(kind()) for kind in (Auto, *table.values()) if dataclasses.fields(kind)]


def _changed(choice: Any, settings: dict[str, str], table: Table) -> Any:
    hints, fields = get_type_hints(type(choice)), [field.name for field in _options(choice)]
    changes: dict[str, Any] = {}
    inner: dict[str, dict[str, str]] = {}
    for option, text in settings.items():
        field, dot, rest = option.partition(".")
        if field not in fields or (dot and not dataclasses.is_dataclass(getattr(choice, field))):
            raise InputError(f"unknown option {option!r}; {_offer(choice)}")
        if dot:
            inner.setdefault(field, {})[rest] = text
            continue
        try:
            changes[field] = _value(text, hints[field], table)
        except (KeyError, ValueError):
            raise InputError(f"{field} must be {_wanted(hints[field], table)}, not {text!r}") from None
    for field, own in inner.items():
        changes[field] = _changed(changes.get(field, getattr(choice, field)), own, table)
    return dataclasses.replace(choice, **changes)


def _value(text: str, hint: Any, table: Table) -> Any:
    """Raise KeyError or ValueError if the text is not of this type."""
    if get_origin(hint) is UnionType:
        *others, last = get_args(hint)
        for other in others:
            try:
                return _value(text, other, table)
            except (KeyError, ValueError):
                continue
        return _value(text, last, table)
    if get_origin(hint) is tuple:
        return tuple(_value(*pair, table) for pair in zip(text.split(","), get_args(hint), strict=True))
    if hint in _WORDS:
        return _WORDS[hint][text.lower()]
    if hint is int:
        return int(float(text)) if "e" in text.lower() and float(text).is_integer() else int(text)
    if hint in (float, str):
        return hint(text)
    return _subclasses(hint, table)[text]()


def _wanted(hint: Any, table: Table) -> str:
    if get_origin(hint) is UnionType:
        return ", or ".join(_wanted(part, table) for part in get_args(hint))
    if get_origin(hint) is tuple:
        return " and ".join(_wanted(part, table) for part in get_args(hint)) + " joined by a comma"
    return _KINDS.get(hint) or f"one of {', '.join(_subclasses(hint, table))}"


def _subclasses(base: type, table: Table) -> Table:
    return {name: kind for name, kind in table.items() if issubclass(kind, base)}


def _offer(choice: Any) -> str:
    settings = ", ".join(_settings(choice))
    return f"{_name(choice)} has " + (f"the options {settings}" if settings else "no options")


def _name(choice: Any) -> str:
    return "auto" if isinstance(choice, Auto) else choice.name


def _options(choice: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(choice) if field.metadata != NOT_TEXT]


def _settings(choice: Any) -> list[str]:
    settings = []
    for field in _options(choice):
        value = getattr(choice, field.name)
        if dataclasses.is_dataclass(value):
            settings += [f"{field.name}={_name(value)}", *(f"{field.name}.{inner}" for inner in _settings(value))]
        else:
            parts = value if isinstance(value, tuple) else (value,)
            settings.append(f"{field.name}=" + ",".join(p if isinstance(p, str) else str(p).lower() for p in parts))
    return settings
