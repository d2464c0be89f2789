"""Sparse matrices on one device. Nothing here communicates."""

# `__all__` has the names for users, which the reference shows. The others are for psbd's own layers.
# mypy: implicit-reexport
# ruff: noqa: F401

from psbd.formats.adaptive import AdaptiveCSR
from psbd.formats.auto import Profile, Survey, choose
from psbd.formats.base import Format
from psbd.formats.convert import FORMAT_NAMES, FORMATS, build, check_name, from_arrays, from_matrix, from_triplets
from psbd.formats.csr import CSR, Sorting
from psbd.formats.device_map import DeviceMap
from psbd.formats.grouping import Grouping
from psbd.formats.spgemm import multiply
from psbd.formats.triangular import TriangularSolver

__all__ = ["FORMATS", "FORMAT_NAMES", "Format", "TriangularSolver", "from_arrays", "from_matrix", "from_triplets"]
