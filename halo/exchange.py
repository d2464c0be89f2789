"""The halo exchange over MPI, staged through pinned host memory on a GPU."""

from psbd.backend import DType, Step
from psbd.fusion import Buffer, Program
from psbd.halo.plan import Plan


class Exchange:
    """The buffers and persistent requests that carry one scalar type along a plan with at least one neighbour.

    Kernels recorded between `begin` and `end` run while the messages travel.
    """

    def __init__(self, plan: Plan, dtype: DType) -> None:
        backend = plan.backend
        self._plan = plan
        self._outgoing = backend.staging(backend.xp.zeros(plan.send_positions.size, dtype))
        self._incoming = backend.staging(backend.xp.zeros(plan.ghost_count, dtype))
        self._messages = plan.comm.messages(
            {rank: self._outgoing.host[run] for rank, run in plan.sends.items()},
            {rank: self._incoming.host[run] for rank, run in plan.receives.items()},
        )

    def begin(self, program: Program, x: Buffer) -> None:
        """Record the packing of this rank's entries of `x`, and the start of their journey."""
        program.buffer(self._outgoing.device)[:] = x[program.constant(self._plan.send_positions)]
        program.add_step(Step(self._send, capturable=False))

    def end(self, program: Program) -> Buffer:
        """Record the wait for the neighbours' entries, and return the ghosts."""
        program.add_step(Step(self._receive, capturable=False))
        return program.buffer(self._incoming.device)

    def _send(self) -> None:
        self._outgoing.begin_download()
        if not self._plan.backend.asynchronous:
            self._messages.start()

    def _receive(self) -> None:
        # A GPU is given its next kernels first, and only then does the host wait for the packed entries.
        # That wait also means that the last round's kernels are done with the ghosts.
        if self._plan.backend.asynchronous:
            self._outgoing.end_download()
            self._messages.start()
        self._messages.wait()
        self._incoming.upload()
