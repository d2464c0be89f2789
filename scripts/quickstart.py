"""Install psbd into `.venv`, and solve on 2 ranks. Any arguments go to `psbd solve`."""

import sys

import environment

if __name__ == "__main__":
    environment.prepare()
    print("A first run compiles its kernels, which takes a few seconds.", flush=True)
    environment.run("mpiexec", "-n", "2", "psbd", "solve", *(sys.argv[1:] or ["poisson3d:64"]))
    print(f"To go on: source {environment.FOLDER / 'bin' / 'activate'}")
