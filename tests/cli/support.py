"""Files that the command reads and writes."""

from xml.etree import ElementTree

import numpy as np
import scipy.sparse as sp

from tests.io.support import petsc_bytes


def svg_texts(path):
    return {element.text for element in ElementTree.parse(path).findall(".//{*}text")}


def petsc_system(diagonal, b):
    """The bytes of a diagonal Mat and a Vec."""
    return petsc_bytes(sp.diags_array(diagonal)) + petsc_bytes(np.array(b))
