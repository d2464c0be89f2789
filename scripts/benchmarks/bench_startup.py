"""Time `psbd solve poisson3d:16` on the CPU from start to exit, with an empty and with a filled kernel cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time


def seconds(cache: str) -> float:
    command = [sys.executable, "-m", "psbd", "solve", "poisson3d:16", "--device", "cpu"]
    began = time.perf_counter()
    subprocess.run(command, env={**os.environ, "PSBD_CACHE_DIR": cache}, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(f"first run: {seconds(folder):.2f} s")
        print(f"cached, median of 5: {statistics.median(seconds(folder) for _ in range(5)):.2f} s")
