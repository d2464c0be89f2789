from typing import Any

from psbd.backend.codegen.prelude import add_term, twin

WIDE, IN_RUNS = 1, 2  # the bits of a hack's kind


@twin
def hll_rows(
    hack_size: int,
    run: int,
    kinds: int,
    hacks: Any,
    lengths: Any,
    window: int,
    shifts: Any,
    steps: Any,
    values: Any,
    x: Any,
    start: int,
    stop: int,
    out: Any,
) -> None:
    for position in range(start, stop):
        hack, lane = 4 * (position // hack_size), position % hack_size
        row, column, kind = position + (shifts[position] if window else 0), hacks[hack + 2], hacks[hack + 3]
        words, entries = 2 if kind & WIDE else 1, run if kind & IN_RUNS else 1
        place, word = hacks[hack] * hack_size + lane, hacks[hack + 1] * hack_size + lane * words
        total = out.dtype.type(0)
        for _ in range(lengths[position] // entries):
            column += steps[word] + (steps[word + 1] * 65536 if words == 2 else 0) - 1
            word += words * hack_size
            for _ in range(entries):
                column += 1
                total = add_term(total, x, row, column, values[place])
                place += hack_size
        out[row - start] = total
