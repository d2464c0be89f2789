"""The bytes of files, made without psbd."""

import io

import numpy as np
import scipy.sparse as sp


def saved_by(save, *items, **options):
    file = io.BytesIO()
    save(file, *items, **options)
    return file.getvalue()


def petsc_bytes(item, integer=">i4", scalar=">f8"):
    if sp.issparse(item):
        S = sp.csr_array(item)
        integers, values = [1211216, *S.shape, S.nnz, *np.diff(S.indptr), *S.indices], S.data
    else:
        integers, values = [1211214, item.size] if item.ndim == 1 else [1211216, *item.shape, -1], item
    return np.array(integers, integer).tobytes() + values.astype(scalar).tobytes()
