"""Records NumPy-looking vector code, and fuses it into as few kernels as its dependences allow."""

# `__all__` has the names for those who extend psbd, which the reference shows. The others are for psbd's own layers.
# mypy: implicit-reexport
# ruff: noqa: F401

from psbd.fusion.basis import Basis
from psbd.fusion.maps import Chain, LinearMap, Permutation, ProductMap, Scaling, Sum, axpy
from psbd.fusion.norms import SafeNorm, dot, norm, squared_norm
from psbd.fusion.program import Allreduce, Program
from psbd.fusion.routines import Routines, run_twin
from psbd.fusion.subprogram import Subprogram
from psbd.fusion.twins import Late, Rows, RowTotals, Scratch, Several, Source, as_argument, sharers_of
from psbd.fusion.values import (
    Buffer,
    Deferred,
    Input,
    NoColumnsError,
    Temporary,
    Value,
    Variable,
    as_value,
    hypot,
    select,
    sqrt,
)

__all__ = ["Buffer", "LinearMap", "Program", "Rows", "Value", "Variable", "dot", "norm", "run_twin", "select", "sqrt"]
