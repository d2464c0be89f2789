"""What `pickle` and `copy` do with objects that belong to a group of ranks and their devices."""

from typing import Any, NoReturn, Self


class Distributed:
    """Refuses to be pickled, since it holds communicators, kernels and only one rank's part. Nor is it copied."""

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(
            f"cannot pickle a psbd.{type(self).__name__}, which belongs to this job's ranks and devices. Pickle what "
            "it was made from, or what `gather` returns for a vector or a matrix"
        )

    def __copy__(self) -> Self:
        raise TypeError(f"cannot copy a psbd.{type(self).__name__}: make another from the same arguments")

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()


class Data(Distributed):
    """`copy.copy` and `copy.deepcopy` call its `copy`."""

    copy: Any

    def __copy__(self) -> Self:
        return self.copy()


class Handle(Distributed):
    """It holds no values, so it is its own copy."""

    def __copy__(self) -> Self:
        return self
