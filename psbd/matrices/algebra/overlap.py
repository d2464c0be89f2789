"""A rank's indices, extended by layers of its neighbours' in the graph of a matrix."""

from typing import Any

import numpy as np

from psbd import formats
from psbd.backend import Array
from psbd.formats import CSR, Format
from psbd.formats.runs import positions_among, run_of_each
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.rows import fetch
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import checked_width
from psbd.utils import checks
from psbd.utils.copying import Distributed
from psbd.utils.errors import InputError
from psbd.vectors.ghosts import Halo
from psbd.vectors.index_maps import read_only
from psbd.vectors.multivector import Vectors, one_or_several, wrapped
from psbd.vectors.vector import Vector


class Overlap(Distributed):
    """Overlapping subdomains, as in Schwarz's methods. `Matrix.overlap` makes them. All methods are collective.

    A rank's subdomain is its own rows and some layers around them. A layer holds the new columns of the rows before it.
    An *extended* array has a row for each index of the subdomain.

    Attributes
    ----------
    desc : Descriptor
        That of the matrix's rows.
    indices : numpy.ndarray
        The subdomain's global indices: the rank's own, followed by each layer's in ascending order.
    halo : Halo
        That of the layers.
    copies : Vector
        In how many subdomains each index is.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:3", psbd.Context())
    >>> overlap = A.overlap(layers=1)
    >>> extended = overlap.extend(b)
    >>> extended.shape == overlap.indices.shape
    True
    >>> (overlap.combine(extended, "average") - b).norm()
    0.0
    """

    def __init__(self, A: Blocks, layers: int) -> None:
        backend, comm, desc = A.backend, A.ctx.comm, A.row_desc
        with comm.collective_errors():
            A.require_square("an overlap")
            layers, own = checks.whole_number(layers, "the number of layers"), DistributedCSR.of(A)
        ghosts, layer = np.empty(0, np.int64), np.sort(A.halo.indices)
        for left in reversed(range(comm.same(layers, "the number of layers"))):
            ghosts = np.concatenate((ghosts, layer))
            if not (left and comm.sum(layer.size)):
                break
            columns = fetch(own, Halo(desc, layer)).columns
            layer = np.setdiff1d(backend.to_host(columns[desc.map.to_local(columns) < 0]), ghosts)
        self._A, self.desc, self.halo = A, desc, Halo(desc, ghosts)
        self.indices = read_only(np.concatenate((desc.owned, ghosts)))
        self.copies = Vector(backend.xp.ones(desc.local_size), desc)  # on how many ranks each index is
        self.halo.accumulate(np.ones(ghosts.size), self.copies)

    def extend(self, x: Any) -> Array:
        """Restrict vectors to the subdomains. Collective.

        Parameters
        ----------
        x : Vector, MultiVector or list of Vector
            Divided as the matrix's rows are.

        Returns
        -------
        numpy.ndarray or cupy.ndarray
            A new extended array on the device. For several vectors it has a column for each.
        """
        x = one_or_several(x, self.desc, "x", "the overlap's vectors")
        return self._A.backend.xp.concatenate((x.local, self.halo.exchange(x)))

    def combine(self, extended: Any, mode: str = "sum") -> Vectors:
        """Join all ranks' values of each index into a distributed vector. Collective.

        With `sum`, this is the transpose of `extend`.

        Parameters
        ----------
        extended : array_like
            A row for each of this rank's `indices`, and for several vectors a column for each.
        mode : {"sum", "average"}, optional
            How the copies of an index are joined.

        Returns
        -------
        Vector or MultiVector
            The latter for an array of two dimensions.

        Raises
        ------
        InputError
            If an array has the wrong number of rows, or the ranks differ in mode, type or number of vectors.
        """
        ctx, size = self.desc.ctx, self.desc.local_size
        with ctx.comm.collective_errors():
            checks.known_name(mode, ("sum", "average"), "mode")
            array = checks.numeric_array(extended, "the extended array")
            if array.ndim not in (1, 2) or array.shape[0] != self.indices.size:
                raise InputError(f"the array has shape {array.shape}, but rank {ctx.rank} has {self.indices.size} rows")
            array = ctx.backend.asarray(array.astype(checks.scalar_type_for(array.dtype)))
        ctx.comm.same((mode, array.dtype.name, array.shape[1:]), "the mode, the dtype and the number of vectors")
        x = self.halo.accumulate(array[size:], wrapped(array[:size], self.desc))
        if mode == "average":
            x.local.T[:] /= self.copies.local
        return x

    def update(self, extended: Any, mode: str = "sum") -> Array:
        """Return a new extended array in which all copies of an index agree: `combine`, then `extend`. Collective.

        Parameters
        ----------
        extended : array_like
            A row for each of this rank's `indices`, and for several vectors a column for each.
        mode : {"sum", "average"}, optional
            How the copies of an index are joined.
        """
        return self.extend(self.combine(extended, mode))

    def matrix(self, format: str = "auto") -> Format:
        """Return the subdomain's matrix, with the values that the whole matrix has now. Collective.

        Parameters
        ----------
        format : str, optional
            The storage format, one of `psbd.formats.FORMAT_NAMES`.

        Returns
        -------
        Format
            The rows and columns `indices`, in that order, as a matrix on this rank's device.
        """
        A, halo, backend, xp = self._A, self.halo, self._A.backend, self._A.backend.xp
        with A.ctx.comm.collective_errors():
            size, own = checked_width(self.indices.size), DistributedCSR.of(A)
        offsets, columns, values = fetch(own, halo)
        with A.ctx.comm.collective_errors():
            rows = own.csr.layout()[0], A.shape[0] + xp.argsort(halo.places)[run_of_each(backend, offsets)]
            columns = xp.concatenate((A.columns.to_global(own.csr.columns), columns))
            columns = positions_among(backend, backend.asarray(self.indices), columns)
            kept = (a[columns >= 0] for a in (xp.concatenate(rows), columns, xp.concatenate((own.csr.values, values))))
            return formats.build(CSR.from_triplets(backend, (size, size), *kept), format)
