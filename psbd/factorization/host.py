"""The search for MC64's matching, which is sequential by nature. It runs on the host, so it has no CUDA twin."""

import heapq
import math
from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import as_int64, twin


@twin
def cheapest_matching(
    offsets: Any, columns: Any, costs: Any, of_rows: Any, of_columns: Any, matched_rows: Any, n: int
) -> None:
    """Give as many columns as possible a row each, at the least total cost, by shortest augmenting paths.

    `of_rows` and `of_columns` start as zeros, and end as prices whose sum is the cost at a matched entry and at most
    the cost at any other. A column that is left without a row has -1.
    """
    matched_columns, came_from = np.full(n, -1, np.int64), np.empty(n, np.int64)
    distances, is_settled = np.full(n, math.inf), np.zeros(n, np.bool_)
    for column in range(n):
        matched_rows[column] = -1
    for prefers_diagonal in (True, False):
        for row in range(n):
            for k in range(offsets[row], offsets[row + 1]):
                is_free = matched_columns[row] < 0 and matched_rows[columns[k]] < 0
                if is_free and costs[k] == 0 and (columns[k] == row or not prefers_diagonal):
                    matched_columns[row], matched_rows[columns[k]] = columns[k], row

    for first in range(n):
        if matched_columns[first] >= 0:
            continue
        heap, reached = [(0.0, 0)][:0], [0][:0]
        row, distance, column = first, 0.0, -1
        while row >= 0:
            for k in range(offsets[row], offsets[row + 1]):
                other = as_int64(columns[k])
                through_row = distance + max(0.0, costs[k] - of_rows[row] - of_columns[other])
                if not is_settled[other] and through_row < distances[other]:
                    if distances[other] == math.inf:
                        reached.append(other)
                    distances[other], came_from[other] = through_row, row
                    heapq.heappush(heap, (through_row, other + n * (matched_rows[other] >= 0)))  # free ones win ties
            row = column = -1
            while heap and column < 0:
                distance, other = heapq.heappop(heap)
                if not is_settled[other % n]:
                    column, row, is_settled[other % n] = other % n, matched_rows[other % n], True
        if column < 0:
            continue  # these columns lead to no free one, so they stay settled and no later search enters them

        of_rows[first] += distance
        for other in reached:
            if is_settled[other] and other != column:
                of_columns[other] -= distance - distances[other]
                of_rows[matched_rows[other]] += distance - distances[other]
            distances[other], is_settled[other] = math.inf, False
        while column >= 0:
            row = came_from[column]
            matched_rows[column] = row
            matched_columns[row], column = column, matched_columns[row]
