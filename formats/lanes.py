"""How many GPU threads, or lanes, a row kernel gives each row."""

STRETCH = 512  # consecutive entries that one team takes, whatever runs they belong to


def lanes_for(entries: int, runs: int) -> int:
    """Return how many GPU threads should share each run: a power of two that leaves each about three entries."""
    return min(32, 2 ** max(0, (entries // (3 * max(1, runs))).bit_length() - 1))


def in_stretches(entries: int) -> tuple[int, int]:
    """Return the rows and the lanes of a row kernel that gives each `STRETCH` of the entries a warp."""
    return -(-entries // STRETCH), 32


def lanes_across(entries: int, rows: int) -> int:
    """Return the size of a team with which a warp reads rows and writes whole sectors of a format with hacks."""
    return min(4, lanes_for(3 * entries // 2, rows))


def lanes_to_write(entries: int, rows: int) -> int:
    """Return the size of a team that writes a row of CSR. Stores to parts of sectors cost more than idle threads."""
    return min(8, lanes_for(6 * entries, rows))
