"""A solve from its options to its result, and the choices that `auto` makes."""
