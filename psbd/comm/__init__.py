"""Communication between ranks. Importing this package does not start MPI."""

from psbd.comm.communicator import Communicator, Messages
from psbd.comm.startup import Launch, connect, end_job_on_uncaught_exception

__all__ = ["Communicator", "Launch", "Messages", "connect", "end_job_on_uncaught_exception"]
