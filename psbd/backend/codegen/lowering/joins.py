"""Where ways through a function meet, each name takes the type that holds all its values, and each part a phi."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from psbd.backend.codegen.lowering.arithmetic import converted
from psbd.backend.codegen.lowering.code import Block, Code
from psbd.backend.codegen.lowering.values import HELD, PARTS, Array, Number, Value, is_number, number, promoted

_BLANK_INTEGER = Number("int64", ())


class Way(NamedTuple):
    """A block that lacks its jump, and the names that have a value at its end."""

    block: Block
    names: dict[str, Value]


class _Mismatch(Exception):
    """No type holds all of some values."""


def common_types(ways: Sequence[dict[str, Value]]) -> dict[str, Value]:
    """Return a blank value for each name that all ways define, if one type holds their values."""
    types = {}
    for name in ways[0]:
        try:
            types[name] = _blank([names[name] for names in ways])
        except (KeyError, _Mismatch):
            continue
    return types


def open_block(code: Code, types: dict[str, Value]) -> Way:
    """Start a block in which these names have phis."""
    code.block = code.new_block()
    return Way(code.block, {name: _phis(code, blank) for name, blank in types.items()})


def lead_into(code: Code, way: Way, target: Way) -> None:
    """End a way with a jump to a block from `open_block`."""
    way.block.jump = f"br label %{target.block.label}"
    with code.inside(way.block):
        for name, phis in target.names.items():
            _feed(code, target.block, phis, way.names[name])


def join(code: Code, ways: Sequence[Way]) -> dict[str, Value]:
    """Go on where some ways meet, and return the names that have a value there."""
    first, *others = ways
    if not others:
        code.block = first.block
        return first.names
    shared = {name: value for name, value in first.names.items() if all(name in way.names for way in others)}
    changed = {name: value for name, value in shared.items() if any(way.names[name] is not value for way in others)}
    target = open_block(code, common_types([changed, *(way.names for way in others)]))
    for way in ways:
        lead_into(code, way, target)
    return {name: value for name, value in shared.items() if name not in changed} | target.names


def _blank(values: Sequence[Value]) -> Value:
    first = values[0]
    if all(map(is_number, values)):
        dtype = number(first).dtype
        for value in values[1:]:
            dtype = promoted(dtype, number(value).dtype)
        return Number(dtype, ())
    if all(isinstance(value, Array) and value.dtype == first.dtype and not value.is_transient for value in values):
        return Array(first.dtype, "", _BLANK_INTEGER, _BLANK_INTEGER, all(value.is_writable for value in values))
    if all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        return tuple(map(_blank, zip(*values, strict=True)))
    if all(value is first for value in values) and not isinstance(first, Array):
        return first
    raise _Mismatch


def _phis(code: Code, blank: Value) -> Value:
    def phi(type: str) -> str:
        name = code.new_name()
        code.block.phis[name] = type, []
        return name

    if isinstance(blank, Number):
        return Number(blank.dtype, tuple(phi(HELD[blank.dtype]) for _ in range(2 if blank.dtype in PARTS else 1)))
    if isinstance(blank, Array):
        return replace(blank, data=phi("ptr"), size=_phis(code, blank.size), step=_phis(code, blank.step))
    return tuple(_phis(code, part) for part in blank) if isinstance(blank, tuple) else blank


def _feed(code: Code, target: Block, phis: Value, value: Value) -> None:
    if isinstance(phis, Number):
        for phi, part in zip(phis.parts, converted(code, value, phis.dtype).parts, strict=True):
            target.phis[phi][1].append(f"[{part}, %{code.block.label}]")
    elif isinstance(phis, Array):
        target.phis[phis.data][1].append(f"[{value.data}, %{code.block.label}]")
        _feed(code, target, (phis.size, phis.step), (value.size, value.step))
    elif isinstance(phis, tuple):
        for pair in zip(phis, value, strict=True):
            _feed(code, target, *pair)
