"""What can be done with an assembled matrix, beside its product with vectors. `Matrix` is the users' way in."""
