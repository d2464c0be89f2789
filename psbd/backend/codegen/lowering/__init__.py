"""Lowers Python functions to LLVM's IR. One pass finds the types, writes helpers in line, and folds constants."""
