"""The distributed sparse matrix."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from psbd.backend import Array, Phase
from psbd.context import Context
from psbd.fusion import Buffer, Value
from psbd.matrices import importing
from psbd.matrices.algebra import norms, products, rows, stacking, sums, values
from psbd.matrices.algebra.overlap import Overlap
from psbd.matrices.algebra.partitions import checked_partition, redistributed
from psbd.matrices.algebra.submatrices import submatrix
from psbd.matrices.algebra.triangular import BlockTriangularSolver
from psbd.matrices.assembly import Triplets, assemble, checked_format
from psbd.matrices.blocks import Blocks, applied
from psbd.matrices.constraints import Constraints
from psbd.matrices.declarations import Declaration, checked_near_nullspace, pass_on_near_nullspace
from psbd.matrices.operators import Operator, ProductOperator
from psbd.matrices.partitioning.coordinates import of_all_points, of_own_points
from psbd.matrices.traits import Traits
from psbd.matrices.versioned import Versioned
from psbd.utils import checks
from psbd.utils.copying import Data
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.multivector import MultiVector, Vectors, one_or_several
from psbd.vectors.subsets import Subset
from psbd.vectors.vector import Vector


class Matrix(ProductOperator, Data):
    """A sparse matrix of which each rank holds the rows that it owns, on its device.

    Make one with `MatrixBuilder`, `from_global`, `from_local`, `from_blocks` or `read_matrix`. It holds a copy of its
    entries, and its pattern never changes. `A @ x` takes a vector on `col_desc` and gives one on `row_desc`. Methods
    are collective.

    It is an `Operator`. Sums and products of two matrices are matrices again.

    Attributes
    ----------
    shape : tuple of int
    nnz : int
        The stored entries of all ranks.
    dtype : dtype
    row_desc, col_desc : Descriptor
    halo : Halo
        The ghost columns that a product exchanges.

    Examples
    --------
    >>> import numpy as np, psbd, scipy.sparse as sp
    >>> A = psbd.Matrix.from_global(sp.diags_array([1.0, 2.0, 3.0]), psbd.Context())
    >>> x = psbd.Vector.from_global(np.ones(3), A.col_desc)
    >>> A.shape, A.nnz, (A @ x).sum()
    ((3, 3), 3, 6.0)
    """

    name = "matrix"

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks.row_desc, blocks.col_desc, blocks.dtype)
        self.blocks, self.halo = blocks, blocks.halo
        self.nnz = self.ctx.comm.sum(blocks.held.nnz + blocks.offdiag.nnz)
        self.declared_nullspace: Declaration | None = None
        self._traits: Versioned[Traits] = Versioned()
        self._constraints: Versioned[Constraints] = Versioned()
        self._transposes: dict[bool, tuple[int, Matrix]] = {}  # each with the version that it was made from

    @classmethod
    def from_global(
        cls,
        S: Any,
        ctx: Context,
        format: str = "auto",
        partition: str = "block",
        dtype: Any = None,
        coordinates: Any = None,
    ) -> "Matrix":
        """Spread rank 0's SciPy or CuPy matrix, sparse or dense, over the ranks; the others' `S` is ignored.

        Parameters
        ----------
        S : sparse matrix or array
        ctx : Context
        format : str, default "auto"
            The device format, such as `csr` or `hll`. `auto` chooses by the pattern.
        partition : {"block", "nonzeros", "metis", "rcb"}, default "block"
            How the rows are divided: see `redistribute`.
        dtype : dtype, optional
            By default the scalar type that holds the entries.
        coordinates : array_like, optional
            For `rcb`, on rank 0: a point for each row, or for each node of equally many consecutive rows.
        """
        checked_partition(partition, checks.instance(ctx, Context, "ctx"), coordinates, is_global=True)
        checked_format(format, ctx)
        with ctx.backend.phase(Phase.ASSEMBLY):
            if partition == "block":
                return cls(importing.from_global(S, ctx, format, dtype))
            blocks = importing.from_global(S, ctx, "csr", dtype)
            axes = of_all_points(coordinates, blocks.row_desc) if partition == "rcb" else None
            return cls(redistributed(blocks, partition, None, format, axes))

    @classmethod
    def from_local(cls, block: Any, ctx: Context, format: str = "auto", dtype: Any = None) -> "Matrix":
        """Stack the ranks' rows in rank order. Each block has all the columns; the default type holds every block.

        Parameters
        ----------
        block : sparse matrix or array
            This rank's rows, with global columns.
        ctx : Context
        format : str, default "auto"
            The device format, such as `csr` or `hll`. `auto` chooses by the pattern.
        dtype : dtype, optional
        """
        checked_format(format, checks.instance(ctx, Context, "ctx"))
        with ctx.backend.phase(Phase.ASSEMBLY):
            return cls(importing.from_local(block, ctx, format, dtype))

    @classmethod
    def from_blocks(cls, blocks: Sequence[Sequence["Matrix | None"]], format: str = "auto") -> "Matrix":
        """Join a table of matrices, as SciPy's `block_array` does. Collective.

        The rows and columns are numbered block after block, and each row stays on the rank that has it in the first
        block of its row of blocks. `Vector.from_blocks` makes the vectors to match.

        Parameters
        ----------
        blocks : sequence of sequences of Matrix or None
            The rows of blocks, which may have any partitions. None stands for zeros.
        format : str, default "auto"

        Raises
        ------
        InputError
            If the blocks of a row or a column differ in size, or if one holds only None.

        Examples
        --------
        >>> import numpy as np, psbd
        >>> ctx = psbd.Context()
        >>> K, G = psbd.Matrix.from_global(np.eye(3), ctx), psbd.Matrix.from_global(np.ones((3, 1)), ctx)
        >>> A = psbd.Matrix.from_blocks([[K, G], [G.T, None]])
        >>> A.shape, A.nnz
        ((4, 4), 9)
        """
        is_table = isinstance(blocks, list | tuple) and all(isinstance(line, list | tuple) for line in blocks)
        given = [block for line in blocks for block in line if block is not None] if is_table else []
        first = next((block for block in given if isinstance(block, Matrix)), None)
        if first is None:
            raise InputError("blocks must be a list of lists of psbd.Matrix, such as [[K, G], [D, None]]")
        with first.ctx.comm.collective_errors():
            if len({len(line) for line in blocks}) > 1:
                raise InputError(f"the rows of blocks differ in length: {[len(line) for line in blocks]}")
            for block in given:
                first.row_desc.require_same_ranks(checks.instance(block, Matrix, "each block").row_desc, "a block")
        first.ctx.comm.same([[block and block.shape for block in line] for line in blocks], "the blocks' shapes")
        table = [[block.blocks if block else None for block in line] for line in blocks]
        return cls(stacking.from_table(table, format))

    # Products

    def apply(
        self, x: Any, out: Vectors | None = None, alpha: complex = 1, beta: complex = 0, transpose: str = "N"
    ) -> Vectors:
        """Return `alpha op(A) x + beta out`, in `out` if it is given. With `beta = 0`, `out` is not read.

        `x` is one vector or several. `transpose` is N for A itself, T for `A.T` or C for `A.H`.
        """
        if transpose != "N":
            checks.known_name(transpose, ("N", "T", "C"), "transpose")
            return self._kept_transpose(transpose == "C").apply(x, out, alpha, beta)
        x = one_or_several(x, self.col_desc, "x", "the matrix's columns")
        return applied(self.blocks, x, out, alpha, beta, self.row_desc)

    @overload
    def __matmul__(self, x: Vector) -> Vector: ...
    @overload
    def __matmul__(self, x: MultiVector | list[Vector]) -> MultiVector: ...
    @overload
    def __matmul__(self, x: "Matrix") -> "Matrix": ...
    @overload
    def __matmul__(self, x: Operator) -> Operator: ...
    def __matmul__(self, x: Any) -> Any:
        if isinstance(x, Matrix):
            return self.matmul(x)
        return super().__matmul__(x) if isinstance(x, Operator) else self.apply(x)

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        self.blocks.record(x, out, alpha, plus)

    def adjoint(self) -> "Matrix":
        return self.H

    def matmul(self, B: "Matrix", format: str = "auto") -> "Matrix":
        """Return the sparse product A B. It has an entry wherever two stored entries meet."""
        with self.ctx.comm.collective_errors():
            self.col_desc.require_equal(checks.instance(B, Matrix, "B").row_desc, "a column of B", "the columns of A")
        return Matrix(products.product(self.blocks, B.blocks, format))

    def transpose(self, conjugate: bool = False, format: str = "auto") -> "Matrix":
        """Return the transpose as a new matrix, whose rows are divided like the columns of this one."""
        return Matrix(products.transposed(self.blocks, self._flag(conjugate, "conjugate"), format))

    @property
    def T(self) -> "Matrix":
        """The transpose. It is built at first use, and kept until either matrix gets new values."""
        return self._kept_transpose(conjugate=False)

    @property
    def H(self) -> "Matrix":
        """The conjugate transpose, kept like `T`."""
        return self._kept_transpose(conjugate=True)

    def triangular_solver(self, lower: bool = True, unit_diagonal: bool = False) -> BlockTriangularSolver:
        """Analyse a triangle of each rank's own block for solves. Other entries are ignored."""
        return BlockTriangularSolver(
            self.blocks, self._flag(lower, "lower"), self._flag(unit_diagonal, "unit_diagonal")
        )

    # New values, in place

    def updater(self, rows: Any, cols: Any, duplicates: str = "add") -> values.Updater:
        """Prepare to set these stored entries, which may be in any rank's rows, with `updater.set(values)`."""
        return values.Updater(self.blocks, rows, cols, duplicates)

    def scale(self, left: Vector | complex | None = None, right: Vector | complex | None = None) -> None:
        """Multiply row i by `left[i]` and column j by `right[j]`. Either may be a number."""
        values.scale(self.blocks, left, right)

    def set_near_nullspace(self, vectors: Any = None, block_size: int = 1) -> None:
        """Tell multigrid's next set-up of vectors that the matrix maps to nearly zero, such as `rigid_body_modes`.

        Node k has the unknowns from `block_size * k` on. Without `vectors`, each of them has its own constant.
        """
        self.blocks.near_nullspace = checked_near_nullspace(self.blocks, vectors, block_size)

    def set_nullspace(self, vectors: Any = None, left: Any = None) -> None:
        """Declare the matrix singular, so that solves project b onto its range. Collective.

        A solve then removes from b what no x can give, reports the size of that as `result.inconsistency`, and returns
        the x that is orthogonal to the null space. That is the least-squares solution of least norm.

        Parameters
        ----------
        vectors : Vector, MultiVector or list of Vectors, optional
            Up to 32 vectors that span the null space. They need not be orthogonal. By default they are the constants,
            on each connected part of the matrix's graph whose rows sum to zero. An empty list removes the declaration.
        left : Vector, MultiVector or list of Vectors, optional
            The same for the conjugate transpose. If it differs from `vectors` and is not given, the first solve
            computes it, by one more solve for each vector.

        Raises
        ------
        InputError
            If the matrix does not map the vectors to zero. A solve after new values checks that again.
        """
        self.declared_nullspace = Declaration.of(self.blocks, vectors, left)

    # New matrices

    def copy(self, format: str | None = None, dtype: Any = None) -> "Matrix":
        """Return a copy, by default in the same format and type. In the same format it shares the pattern's memory."""
        with self.ctx.comm.collective_errors():
            dtype = self.dtype if dtype is None else checks.scalar_type(dtype)
        self.ctx.comm.same(dtype, "dtype")
        format = checked_format(self.blocks.format if format is None else format, self.ctx)
        return self._with_nullspaces(Matrix(sums.copied(self.blocks, format, dtype)))

    def redistribute(
        self, partition: str | Descriptor, col_desc: Descriptor | None = None, coordinates: Any = None
    ) -> "Matrix":
        """Return the same matrix with its rows divided by a partition's name or by a descriptor. Collective.

        No rank holds the whole matrix or its graph, and the same input on as many ranks gives the same partition.

        Parameters
        ----------
        partition : {"block", "nonzeros", "metis", "rcb"} or Descriptor
            `block` and `nonzeros` give each rank consecutive rows, with equally many rows or entries. `metis` coarsens
            the graph of A + Aᵀ on all ranks and cuts it with METIS. `rcb` is recursive coordinate bisection. Both then
            refine the parts for a small halo, and balance their entries to 3%.
        col_desc : Descriptor, optional
            Divides the columns. By default they are divided like the rows if the matrix is square, and else in blocks.
        coordinates : array_like, optional
            For `rcb`: a point for each of this rank's rows, or for each node if it owns whole nodes.

        Raises
        ------
        InputError
            If the name is unknown, a descriptor or the coordinates do not fit, or `metis` gets no square matrix.

        Examples
        --------
        >>> import psbd
        >>> A, b = psbd.gallery.problem("poisson3d:4", psbd.Context())
        >>> A = A.redistribute("metis")
        >>> (A @ b.redistribute(A.col_desc)).sum()
        96.0
        """
        ctx = self.ctx
        checked_partition(partition, ctx, coordinates, is_global=False)
        with ctx.backend.phase(Phase.ASSEMBLY):
            with ctx.comm.collective_errors():
                if isinstance(partition, Descriptor):
                    self.row_desc.require_comparable(partition, "the descriptor", "the matrix's rows")
                if col_desc is not None:
                    checks.instance(col_desc, Descriptor, "col_desc")
                    self.col_desc.require_comparable(col_desc, "col_desc", "the matrix's columns")
            axes = None if coordinates is None else of_own_points(coordinates, self.row_desc)
            moved = redistributed(self.blocks, partition, col_desc, self.blocks.format, axes)
            return self._with_nullspaces(Matrix(moved))

    def submatrix(self, rows: Any, cols: Any = None, format: str = "auto") -> "Matrix":
        """Return a copy of the entries in some rows and columns. Collective.

        The result is numbered anew: rank after rank, and on each in the order of its list. No entry changes its rank.
        `Vector.subvector` makes the vectors to match.

        Parameters
        ----------
        rows : array_like of int
            Global indices that this rank owns in `row_desc`, each at most once.
        cols : array_like of int, optional
            The same for `col_desc`. By default they are `rows`.
        format : str, default "auto"

        Raises
        ------
        InputError
            If a rank lists an index twice, or one that it does not own.

        Examples
        --------
        >>> import psbd
        >>> A, b = psbd.gallery.problem("poisson3d:4", psbd.Context())
        >>> owned = A.row_desc.owned
        >>> A.submatrix(owned[owned < 16]).shape, A.submatrix(owned[owned < 16], owned).nnz
        ((16, 16), 80)
        """
        is_principal = self.ctx.comm.same(cols is None, "whether cols is given")
        of_rows = of_columns = Subset.listed(rows, self.row_desc, "row index")
        if not is_principal or self.row_desc != self.col_desc:
            of_columns = Subset.listed(rows if is_principal else cols, self.col_desc, "column index")
        return Matrix(submatrix(self.blocks, of_rows, of_columns, format))

    def select(self, keep: Callable[[Array, Array, Array], Array], format: str = "auto") -> "Matrix":
        """Return the entries for which `keep(rows, cols, values)` holds. It is given device arrays of a rank's own."""
        with self.ctx.comm.collective_errors():
            own = rows.entries(self.blocks)
            mask = checks.numeric_array(keep(*own), "the result of keep")
            if mask.shape != own.rows.shape or mask.dtype != bool:
                raise InputError(f"keep must return a boolean for each entry, not {mask.dtype} of shape {mask.shape}")
            kept = mask.nonzero()[0]
            own = Triplets(*(array[kept] for array in own))
        return Matrix(assemble(own, self.row_desc, self.col_desc, format))

    @overload
    def __add__(self, other: "Matrix") -> "Matrix": ...
    @overload
    def __add__(self, other: Operator) -> Operator: ...
    def __add__(self, other: Operator) -> Operator:
        return super().__add__(other) if _lacks_entries(other) else self._sum(1, other)

    @overload
    def __sub__(self, other: "Matrix") -> "Matrix": ...
    @overload
    def __sub__(self, other: Operator) -> Operator: ...
    def __sub__(self, other: Operator) -> Operator:
        return super().__sub__(other) if _lacks_entries(other) else self._sum(-1, other)

    def __mul__(self, factor: complex) -> "Matrix":
        with self.ctx.comm.collective_errors():
            factor = checks.number(factor, "a matrix's factor")
        self.ctx.comm.same(repr(factor), "a matrix's factor")
        return self._with_nullspaces(Matrix(sums.multiple(self.blocks, factor)))

    __rmul__ = __mul__

    def __neg__(self) -> "Matrix":
        return self * -1

    # Queries

    @property
    def format(self) -> str:
        """The device format of this rank's own block. Not collective."""
        return self.blocks.diag.name

    @property
    def version(self) -> int:
        """How often the values have been replaced. Not collective."""
        return self.blocks.version

    @property
    def traits(self) -> Traits:
        """What its diagonal and two products tell of a square matrix. They are kept until it gets new values."""
        return self._traits.get(self.version, lambda: Traits.of(self.blocks))

    @property
    def constraints(self) -> Constraints:
        """The rows that make a square matrix a saddle point. They are kept until it gets new values."""
        return self._constraints.get(self.version, lambda: Constraints.of(self.blocks, self.is_hermitian))

    @property
    def is_definite(self) -> bool:
        """Whether it looks definite: it is Hermitian, and its diagonal has one sign."""
        return self.is_hermitian and self.traits.has_one_sign

    @property
    def nbytes(self) -> int:
        """The device memory of this rank's two blocks. Not collective."""
        return self.blocks.diag.nbytes + self.blocks.offdiag.nbytes

    def diagonal(self) -> Vector:
        """Return the diagonal of a square matrix, with zero where no entry is stored."""
        self.blocks.require_square("the diagonal")
        return Vector(self.blocks.diag.diagonal(), self.row_desc)

    def norm(self, order: float | str = "fro") -> float:
        """Return the 1-norm, the infinity norm for `math.inf`, or the Frobenius norm."""
        return norms.norm(self.blocks, order)

    def row_sums(self, absolute: bool = False) -> Vector:
        """Return the sum of each row's entries, or of their magnitudes, in double precision."""
        return norms.row_sums(self.blocks, self._flag(absolute, "absolute"))

    def column_sums(self, absolute: bool = False) -> Vector:
        """Return the sum of each column's entries, or of their magnitudes, in double precision."""
        return norms.column_sums(self.blocks, self._flag(absolute, "absolute"))

    def overlap(self, layers: int = 1) -> Overlap:
        """Return each rank's indices, extended by `layers` of neighbours."""
        return Overlap(self.blocks, layers)

    def rows(self, indices: Any) -> Any:
        """Return any ranks' rows, with global columns, as a SciPy CSR array. Each rank may ask for different ones."""
        return rows.wanted_rows(self.blocks, indices)

    def local_rows(self) -> Any:
        """Return the rows `row_desc.owned`, with global columns, as a SciPy CSR array. Not collective."""
        return rows.local_rows(self.blocks)

    def gather(self) -> Any:
        """Return the whole matrix as a SciPy CSR array on rank 0, and None elsewhere. Stored zeros are kept."""
        return rows.gathered(self.blocks)

    def __repr__(self) -> str:
        height, width = self.shape
        return f"<psbd.Matrix: {height} x {width}, {self.nnz} {self.dtype} entries, {self.format} on {self.ctx.device}>"

    def _flag(self, value: object, what: str) -> bool:
        with self.ctx.comm.collective_errors():
            return checks.flag(value, what)

    def _kept_transpose(self, conjugate: bool) -> "Matrix":
        conjugate = conjugate and self.dtype.kind == "c"
        version, kept = self._transposes.pop(conjugate, (None, None))
        if kept is None or version != self.blocks.version or kept.blocks.version:
            del kept
            kept = self.transpose(conjugate)
        self._transposes[conjugate] = self.blocks.version, kept
        return kept

    def _with_nullspaces(self, other: "Matrix") -> "Matrix":
        """Return a matrix with this one's values, or a multiple of them, once it has this one's null spaces too."""
        pass_on_near_nullspace(self.blocks, other.blocks)
        if self.declared_nullspace:
            other.declared_nullspace = self.declared_nullspace.moved_to(other.blocks)
        return other

    def _sum(self, sign: int, other: Any) -> "Matrix":
        """The sum has the first near null space among its terms. It may not be singular, so it has no null space."""
        with self.ctx.comm.collective_errors():
            if checks.instance(other, Matrix, "the second operand").shape != self.shape:
                raise InputError(f"matrices of the shapes {self.shape} and {other.shape} cannot be added")
            self.row_desc.require_comparable(other.row_desc, "the second matrix", "the first one's rows")
        self.ctx.comm.same(sign, "the sign between two matrices")
        term = other.blocks
        if (other.row_desc, other.col_desc) != (self.row_desc, self.col_desc):
            term = redistributed(term, self.row_desc, self.col_desc, "csr")
        total = Matrix(sums.summed(self.blocks, float(sign), term))
        pass_on_near_nullspace(self.blocks if self.blocks.near_nullspace else other.blocks, total.blocks)
        return total


def _lacks_entries(other: object) -> bool:
    return isinstance(other, Operator) and not isinstance(other, Matrix)
