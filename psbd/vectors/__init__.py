"""Who owns which index, distributed vectors, their reductions and their halos."""
