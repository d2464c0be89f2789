"""Lists that grow, for the stacks and heaps of sequential algorithms. An item is a number or a tuple of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from psbd.backend.codegen.lowering.arithmetic import converted, integer
from psbd.backend.codegen.lowering.code import Code
from psbd.backend.codegen.lowering.values import HELD, Number, Unsupported, Value, described, number

_WORD = 8  # bytes for each part of an item


@dataclass(frozen=True, eq=False)
class List:
    """Its fields are pointers to the stack."""

    example: Value  # an item, which gives all of them their types
    data: str
    size: str
    capacity: str

    def __str__(self) -> str:
        return "a list"


def empty(code: Code, example: Value) -> List:
    """Return a new list. When the kernel comes to this place again, it takes over the last one's memory."""
    items = List(example, code.owner(), code.variable("i64", "0"), code.variable("i64", "0"))
    code.do(f"store i64 0, ptr {items.size}")
    return items


def length(code: Code, items: List) -> Number:
    return Number("int64", (code.let(f"load i64, ptr {items.size}"),))


def load(code: Code, items: List, place: Value) -> Value:
    addresses = _addresses(code, items, place)

    def read(example: Value) -> Value:
        if isinstance(example, tuple):
            return tuple(map(read, example))
        dtype, parts = number(example).dtype, number(example).parts
        return Number(dtype, tuple(code.let(f"load {HELD[dtype]}, ptr {next(addresses)}") for _ in parts))

    return read(items.example)


def store(code: Code, items: List, place: Value, item: Value) -> None:
    addresses = _addresses(code, items, place)

    def write(example: Value, value: Value) -> None:
        if not isinstance(example, tuple):
            value = converted(code, value, number(example).dtype)
            for part in value.parts:
                code.do(f"store {HELD[value.dtype]} {part}, ptr {next(addresses)}")
        elif isinstance(value, tuple) and len(value) == len(example):
            for pair in zip(example, value, strict=True):
                write(*pair)
        else:
            raise Unsupported(f"the list holds tuples of {len(example)}, and cannot take {described(value)}")

    write(items.example, item)


def append(code: Code, items: List, item: Value) -> None:
    size = length(code, items)
    code.block, has_room = code.branch(code.let(f"icmp eq {size}, {code.let(f'load i64, ptr {items.capacity}')}"))
    capacity = code.let(f"add i64 {code.let(f'shl {size}, 1')}, 64")
    code.do(f"store i64 {capacity}, ptr {items.capacity}")
    earlier = code.let(f"load ptr, ptr {items.data}")
    wanted = code.let(f"mul i64 {capacity}, {_WORD * _words(items.example)}")
    code.keep(items.data, code.call("ptr", "realloc", f"ptr {earlier}", f"i64 {wanted}"))
    code.block.jump, code.block = f"br label %{has_room.label}", has_room
    store(code, items, size, item)
    code.do(f"store i64 {code.let(f'add {size}, 1')}, ptr {items.size}")


def pop(code: Code, items: List) -> Value:
    size = Number("int64", (code.let(f"sub {length(code, items)}, 1"),))
    code.do(f"store {size}, ptr {items.size}")
    return load(code, items, size)


def _words(example: Value) -> int:
    return sum(map(_words, example)) if isinstance(example, tuple) else len(number(example).parts)


def _addresses(code: Code, items: List, place: Value) -> Iterator[str]:
    if isinstance(place, int) and place < 0:
        place = Number("int64", (code.let(f"add {length(code, items)}, {place}"),))
    words, data, place = _words(items.example), code.let(f"load ptr, ptr {items.data}"), integer(code, place)
    return (code.let(f"getelementptr [{words} x i64], ptr {data}, {place}, i64 {word}") for word in range(words))
