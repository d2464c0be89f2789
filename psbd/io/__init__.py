"""Distributed matrices and vectors to and from files. Only rank 0 touches the file."""

from psbd.io.reading import read_matrix, read_system, read_vector
from psbd.io.writing import check_output_path, write_matrix, write_vector

__all__ = ["check_output_path", "read_matrix", "read_system", "read_vector", "write_matrix", "write_vector"]
