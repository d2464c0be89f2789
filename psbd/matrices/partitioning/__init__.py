"""Partitions of a graph that no rank holds whole. All of it runs on the host."""
