"""The partitioner's loops over a `Graph`. They run on the host, so they have no CUDA twins."""

from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import twin

ROOT = 2**31 - 1  # above every priority
NOWHERE = -1


@twin
def scrambled(number: Any) -> Any:
    """Return 31 bits that look random."""
    bits = ((number ^ (number >> 31)) & 0x7FFFFFFF) * 0x9E3779B1
    bits = ((bits ^ (bits >> 29)) & 0x7FFFFFFF) * 0x85EBCA6B
    return (bits ^ (bits >> 27)) & 0x7FFFFFFF


@twin
def scramble(numbers: Any, out: Any, n: int) -> None:
    for k in range(n):
        out[k] = scrambled(numbers[k])


# Building


@twin
def measure_asymmetry(first: int, offsets: Any, columns: Any, sums: Any, n: int) -> None:
    """Leave two checksums, which over all ranks cancel if the pattern is symmetric."""
    for row in range(offsets.size - 1):
        i = first + row
        for k in range(offsets[row], offsets[row + 1]):
            low, high = min(i, columns[k]), max(i, columns[k])
            sign = int(i < columns[k]) - int(i > columns[k])
            sums[0] += sign * scrambled(scrambled(low) + high)
            sums[1] += sign * scrambled(scrambled(high) + low)


@twin
def number_locally(first: int, size: int, total: int, table: Any, ghosts: Any, ids: Any, count: Any, n: int) -> None:
    """Replace global vertices by local ones. Ghosts follow the `size` own ones, in the order in which they turn up.

    `table` is a hash table of zeros, whose length is a power of two.
    """
    found, mask, is_direct = 0, table.size - 1, total <= table.size
    for k in range(ids.size):
        vertex = ids[k]
        if first <= vertex < first + size:
            ids[k] = vertex - first
            continue
        slot = vertex if is_direct else scrambled(vertex) & mask
        while not is_direct and table[slot] and ghosts[table[slot] - 1] != vertex:
            slot = (slot + 1) & mask
        if not table[slot]:
            ghosts[found] = vertex
            found += 1
            table[slot] = found
        ids[k] = size + table[slot] - 1
    count[0] = found


@twin
def merge_runs(
    rows: Any, ends: Any, ids: Any, weights: Any, width: int, neighbours: Any, sums: Any, offsets: Any, n: int
) -> None:
    """Join the runs of edges of each row. Drop loops, and add the weights of parallel edges, or count them."""
    heads, following, places = np.full(n, -1, np.int64), np.empty(rows.size, np.int64), np.full(width, -1, np.int64)
    for run in range(rows.size):
        following[run] = heads[rows[run]]
        heads[rows[run]] = run
    size = offsets[0] = 0
    for row in range(n - 1):
        run, start = heads[row], size
        while run >= 0:
            for k in range(ends[run], ends[run + 1]):
                other, weight = ids[k], weights[k] if weights.size else 1
                if places[other] >= start:
                    sums[places[other]] += weight
                elif other != row:
                    places[other], neighbours[size], sums[size] = size, other, weight
                    size += 1
            run = following[run]
        offsets[row + 1] = size


# Coarsening


@twin
def find_strong(offsets: Any, weights: Any, thresholds: Any, n: int) -> None:
    """An edge is strong for a vertex if it has at least half the weight of its heaviest."""
    for vertex in range(n):
        heaviest = 0
        for k in range(offsets[vertex], offsets[vertex + 1]):
            heaviest = max(heaviest, weights[k])
        thresholds[vertex] = (heaviest + 1) // 2


@twin
def elect_roots(offsets: Any, neighbours: Any, weights: Any, thresholds: Any, priorities: Any, n: int) -> None:
    """One round of Luby's maximal independent set. A priority becomes `ROOT`, or 0 beside a root."""
    for vertex in range(thresholds.size):
        if 0 < priorities[vertex] < ROOT:
            highest = 0
            for k in range(offsets[vertex], offsets[vertex + 1]):
                highest = max(highest, priorities[neighbours[k]] * int(weights[k] >= thresholds[vertex]))
            if highest == ROOT:
                priorities[vertex] = 0
            elif highest <= priorities[vertex]:
                priorities[vertex] = ROOT


@twin
def join_roots(offsets: Any, neighbours: Any, weights: Any, priorities: Any, chosen: Any, n: int) -> None:
    """Choose for each vertex the root at its heaviest edge, or else itself."""
    for vertex in range(n):
        best, heaviest = vertex, 0
        if priorities[vertex] != ROOT:
            for k in range(offsets[vertex], offsets[vertex + 1]):
                if weights[k] * int(priorities[neighbours[k]] == ROOT) > heaviest:
                    best, heaviest = neighbours[k], weights[k]
        chosen[vertex] = best


@twin
def adopt_lonely(first: int, offsets: Any, neighbours: Any, weights: Any, labels: Any, n: int) -> None:
    """A vertex that is alone with its label takes that at its heaviest edge. Those without edges share one."""
    isolated = -1
    for vertex in range(offsets.size - 1):
        if labels[vertex] != first + vertex:
            continue
        best, heaviest = -1, 0
        for k in range(offsets[vertex], offsets[vertex + 1]):
            if labels[neighbours[k]] == first + vertex:
                best = vertex
                break
            if weights[k] > heaviest:
                best, heaviest = neighbours[k], weights[k]
        if best < 0 and isolated < 0:
            isolated = vertex
        labels[vertex] = labels[best if best >= 0 else isolated]


@twin
def pack(size: int, limit: int, labels: Any, weights: Any, clusters: Any, n: int) -> None:
    """Put the vertices of each label, from 0 to `size`, into clusters whose load is within `limit`."""
    current, loads, count = np.full(size, -1, np.int64), np.zeros(size, np.int64), 0
    for k in range(n):
        label = labels[k]
        if current[label] < 0 or loads[label] + weights[k] > limit:
            current[label], loads[label] = count, 0
            count += 1
        loads[label] += weights[k]
        clusters[k] = current[label]


@twin
def coarse_runs(
    order: Any, offsets: Any, neighbours: Any, weights: Any, clusters: Any, ids: Any, kept: Any, ends: Any, n: int
) -> None:
    """List the edges that leave their cluster, with the cluster that they lead to, for the vertices in an order."""
    size = ends[0] = 0
    for run in range(n - 1):
        own = clusters[order[run]]
        for k in range(offsets[order[run]], offsets[order[run] + 1]):
            other = clusters[neighbours[k]]
            ids[size], kept[size] = other, weights[k]
            size += int(other != own)
        ends[run + 1] = size


# Refinement


@twin
def mark_band(offsets: Any, neighbours: Any, labels: Any, marks: Any, n: int) -> None:
    """Mark each vertex that has a neighbour with another label."""
    for vertex in range(offsets.size - 1):
        differences = 0
        for k in range(offsets[vertex], offsets[vertex + 1]):
            differences |= labels[neighbours[k]] ^ labels[vertex]
        if differences:
            marks[vertex] = 1


@twin
def best_moves(
    offsets: Any,
    neighbours: Any,
    weights: Any,
    band: Any,
    loads: Any,
    parts: Any,
    room: Any,
    inside: Any,
    outside: Any,
    gains: Any,
    targets: Any,
    n: int,
) -> None:
    """Find the part with `room` for its load that each of the band is most connected to, beside its own.

    `inside` and `outside` get the weights of its edges within its part and out of it.
    """
    connections, touched = np.zeros(room.size, np.int64), np.empty(room.size, np.int64)
    for place in range(n):
        vertex, count, within, beyond = band[place], 0, 0, 0
        for k in range(offsets[vertex], offsets[vertex + 1]):
            part = parts[neighbours[k]]
            if part == parts[vertex]:
                within += weights[k]
                continue
            if not connections[part]:
                touched[count] = part
                count += 1
            connections[part] += weights[k]
            beyond += weights[k]
        best, most = NOWHERE, 0
        for part in touched[:count]:
            if connections[part] > most and room[part] >= loads[place]:
                best, most = part, connections[part]
            connections[part] = 0
        inside[place], outside[place], gains[place], targets[place] = within, beyond, most - within, best


@twin
def confirm_moves(
    offsets: Any, neighbours: Any, weights: Any, movers: Any, parts: Any, bids: Any, gains: Any, n: int
) -> None:
    """Find what each move gains if the neighbours with higher bids have moved. A bid's low 20 bits are its target."""
    for place in range(n):
        vertex, gain = movers[place], 0
        for k in range(offsets[vertex], offsets[vertex + 1]):
            other = neighbours[k]
            part = bids[other] & 0xFFFFF if bids[other] > bids[vertex] else parts[other]
            gain += weights[k] * (int(part == bids[vertex] & 0xFFFFF) - int(part == parts[vertex]))
        gains[place] = gain


@twin
def count_cut_vertices(offsets: Any, neighbours: Any, axes: int, labels: Any, counts: Any, n: int) -> None:
    """Count, by group and axis, the vertices with a neighbour across the cut. A label is a group, then 8 sides."""
    for vertex in range(offsets.size - 1):
        crossed = 0
        for k in range(offsets[vertex], offsets[vertex + 1]):
            difference = labels[neighbours[k]] ^ labels[vertex]
            crossed |= difference * int(difference < 256)
        if crossed:
            for axis in range(axes):
                counts[(labels[vertex] >> 8) * axes + axis] += crossed >> axis & 1
