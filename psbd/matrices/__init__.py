"""Distributed matrices and operators: their assembly, products, algebra and properties."""
