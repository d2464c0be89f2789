"""Factorisations of a matrix on one device, and the maps that apply them. Nothing here communicates."""
