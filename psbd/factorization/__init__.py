"""Factorisations of a matrix on one device, and the stages that apply them. Nothing here communicates."""
