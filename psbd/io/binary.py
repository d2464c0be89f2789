"""Arrays in a binary file, which can say at which byte a fault lies."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from psbd.io.stored import require_finite
from psbd.utils.errors import InputError


class Numbers:
    """Numbers of one type, from where a stream stands, which is `offset` bytes into its file."""

    def __init__(self, stream: IO[bytes], name: str, dtype: np.dtype[Any], offset: int) -> None:
        self._stream, self._name, self._dtype = stream, name, dtype
        self._last = self._next = offset  # where the last `read` began, and where the next one will

    def read(self, count: int) -> NDArray[Any]:
        """Return the next numbers, all finite, in this machine's byte order."""
        data = self._stream.read(count * self._dtype.itemsize)
        self._last, self._next = self._next, self._next + len(data)
        if len(data) < count * self._dtype.itemsize:
            raise InputError(f"{self._name}, byte {self._next}: the file ends before all that its header promises")
        numbers = np.frombuffer(data, self._dtype).astype(self._dtype.newbyteorder("="))
        require_finite(numbers, self.refuse)
        return numbers

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        """Raise for the first number of the last `read` that is marked in `faulty`, if any is."""
        if faulty.any():
            raise InputError(f"{self._name}, byte {self._last + int(faulty.argmax()) * self._dtype.itemsize}: {cause}")
