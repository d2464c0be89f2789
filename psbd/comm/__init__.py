"""Communication between ranks. Importing this package does not start MPI."""

from psbd.comm.communicator import Communicator, Parcels, Traffic
from psbd.comm.ending import end_job_on_failure
from psbd.comm.startup import connect
from psbd.utils.launcher import Launcher

__all__ = ["Communicator", "Launcher", "Parcels", "Traffic", "connect", "end_job_on_failure"]
