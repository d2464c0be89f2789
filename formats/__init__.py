"""Sparse matrices on one device. Nothing here communicates."""

from psbd.formats.adaptive import AdaptiveCSR
from psbd.formats.auto import Choice, Profile, Survey, choose
from psbd.formats.base import Format
from psbd.formats.convert import FORMAT_NAMES, FORMATS, build, check_name, from_arrays, from_matrix, from_triplets
from psbd.formats.csr import CSR, Sorting
from psbd.formats.dense import Dense
from psbd.formats.device_map import DeviceMap
from psbd.formats.ell import ELL
from psbd.formats.grouping import Grouping
from psbd.formats.hdia import HDIA
from psbd.formats.hll import HLL
from psbd.formats.hyb import HYB
from psbd.formats.spgemm import multiply
from psbd.formats.triangular import TriangularSolver

__all__ = [
    "CSR",
    "ELL",
    "FORMATS",
    "FORMAT_NAMES",
    "HDIA",
    "HLL",
    "HYB",
    "AdaptiveCSR",
    "Choice",
    "Dense",
    "DeviceMap",
    "Format",
    "Grouping",
    "Profile",
    "Sorting",
    "Survey",
    "TriangularSolver",
    "build",
    "check_name",
    "choose",
    "from_arrays",
    "from_matrix",
    "from_triplets",
    "multiply",
]
