"""Communication between ranks. Importing this package does not start MPI."""

from psbd.comm.communicator import Communicator, Parcels, Traffic
from psbd.comm.startup import Launch, connect, end_job_on_uncaught_exception

__all__ = ["Communicator", "Launch", "Parcels", "Traffic", "connect", "end_job_on_uncaught_exception"]
