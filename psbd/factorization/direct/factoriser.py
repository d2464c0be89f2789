"""An exact factorisation of the matrices on one pattern."""

from typing import Any

import numpy as np

from psbd.factorization.direct.delays import Failures, delayed
from psbd.factorization.direct.fronts import Form
from psbd.factorization.direct.layout import Layout
from psbd.factorization.direct.numeric import Factors, SmallPivots
from psbd.factorization.direct.ordering import nested_dissection, symmetric_graph
from psbd.factorization.direct.scaling import Balance
from psbd.factorization.direct.schedule import Schedule
from psbd.factorization.direct.substitution import Side, Steps, Substitution
from psbd.factorization.direct.tree import AssemblyTree
from psbd.factorization.integers import Integers, inverse_permutation
from psbd.formats import CSR
from psbd.fusion import Chain, LinearMap
from psbd.utils import log
from psbd.utils.dtypes import widened
from psbd.utils.errors import InputError

_TINY, _REPLACEMENT = 1e-13, 1e-8  # of a pivot
_MOST_GROWTH = 1e6
_ALLOWANCE, _LEAST_ALLOWANCE = 30, 1e11  # for all passes with delays: times the first one's effort, and at least
_SUSPECT = 1e-10  # of a pivot, below which the matrix may be singular
_SLOT_BYTES, _ENTRY_BYTES = 24, 12  # of the maps


class DirectFactoriser:
    """Factorises in double precision. New values reuse the analysis, and go into the arrays of the earlier factors.

    The rows must be sorted. `is_only_rank` says that no other rank factorises meanwhile.
    """

    def __init__(self, most_entries: int | None, is_only_rank: bool = False) -> None:
        self._most_entries, self._is_only_rank = most_entries, is_only_rank
        self._balance: Balance | None = None
        self._inverse: Substitution | None = None
        self._identity = Chain()

    def __call__(self, A: CSR) -> LinearMap:
        if not A.shape[0]:
            return self._identity
        self._balance = balance = self._balance or Balance(A)
        inverse, self._inverse = self._inverse, None  # which stays so if this fails
        form, values, is_new = balance(A)
        if inverse is None or is_new:
            del inverse
            inverse = self._analysed(A, form)
        elif form is not inverse.factors.form:
            layout, steps, rows, columns = inverse.factors.layout, inverse.steps, inverse.rows, inverse.columns
            del inverse
            self._require_room(layout.schedule, form, A)
            inverse = Substitution(Factors(layout, form, values.dtype), steps, rows, columns)

        small = SmallPivots(_TINY, _REPLACEMENT, null=max(_TINY, 8 * float(np.finfo(A.dtype).eps)))
        stability = inverse.factors.factorise(values, small)
        allowance = max(_LEAST_ALLOWANCE, _ALLOWANCE * inverse.factors.layout.schedule.tree.effort)
        while stability.growth > _MOST_GROWTH:
            failures = Failures(*map(A.backend.to_host, (stability.origins, stability.needs)))
            tree, members = delayed(inverse.factors.layout, failures)
            if (allowance := allowance - tree.effort) < 0:
                log.tell("lu: delaying more pivots would take too long, so the outer iteration must make up for them")
                break
            log.tell(f"lu: a multiplier of {stability.growth:.0e} is not safe, so pivots are delayed")
            del inverse
            schedule = self._scheduled(tree, form, A)
            inverse = self._laid_out(A, form, schedule, members[schedule.order], self._entries(A))
            stability = inverse.factors.factorise(values, small)
        inverse.is_singular = stability.least_pivot < max(_SUSPECT, small.null)
        self._inverse = inverse
        return inverse

    def _analysed(self, A: CSR, form: Form) -> Substitution:
        assert self._balance
        self._require_few(A.nnz if form is Form.GENERAL else A.nnz // 2, "at least ")
        entries, partners = self._entries(A), self._balance.partners
        graph = symmetric_graph(*entries, A.shape[0])
        log.tell(f"lu: ordering {A.shape[0]:,} rows")
        schedule = self._scheduled(AssemblyTree.of(graph, nested_dissection(graph, partners), partners), form, A)
        return self._laid_out(A, form, schedule, schedule.tree.members(graph), entries)

    def _entries(self, A: CSR) -> tuple[Integers, Integers]:
        """Return the vertices of each entry's row and column, on the host."""
        assert self._balance
        lengths = np.diff(A.backend.to_host(A.row_offsets))
        return np.repeat(self._balance.vertices.astype(np.int32), lengths), A.backend.to_host(A.columns)

    def _scheduled(self, tree: AssemblyTree, form: Form, A: CSR) -> Schedule:
        schedule = Schedule.of(tree, A.backend.asynchronous)
        self._require_room(schedule, form, A)
        return schedule

    def _laid_out(
        self, A: CSR, form: Form, schedule: Schedule, members: Any, entries: tuple[Integers, Integers]
    ) -> Substitution:
        backend, balance = A.backend, self._balance
        assert balance
        layout = Layout(backend, schedule, members, *entries)
        orders = inverse_permutation(balance.vertices)[layout.order], layout.order
        of_rows, of_columns = (backend.asarray(order.astype(np.int32)) for order in orders)
        sides = Side(of_rows, balance.left), Side(of_columns, balance.right)
        return Substitution(Factors(layout, form, widened(A.dtype)), Steps(layout), *sides)

    def _require_room(self, schedule: Schedule, form: Form, A: CSR) -> None:
        tree, dtype, sides = schedule.tree, widened(A.dtype), 2 if form is Form.GENERAL else 1
        entries, operations = sides * int(tree.stored.sum()), sides * tree.operations * (4 if dtype.kind == "c" else 1)
        size = (
            (entries + schedule.workspace) * dtype.itemsize + _SLOT_BYTES * int(tree.sizes.sum()) + _ENTRY_BYTES * A.nnz
        )
        log.tell(
            f"lu: the {form.name.lower()} form has {entries:,} entries in {tree.parents.size:,} fronts, and takes "
            f"{operations:.1e} operations and {size / 2**20:,.0f} MiB"
        )
        self._require_few(entries)
        A.backend.require_memory(size, f"lu, whose factors have {entries:,} entries,", self._is_only_rank)

    def _require_few(self, entries: int, bound: str = "") -> None:
        if self._most_entries is not None and entries > self._most_entries:
            raise InputError(
                f"the factors of lu have {bound}{entries:,} entries, above its limit of {self._most_entries:,} "
                "entries: use ilut, or raise max_entries in psbd.LU"
            )
