"""The operations that bench_everyday.py times."""
