"""The row of a shuffle whose indexes do not fit the index cache."""

import random
from contextlib import ExitStack
from functools import partial

from ..servers import Faro
from . import usage
from .rig import Sample, Session
from .rows import CPU, MIB, MORE_MEMORY, Blocks, Goal, Row, Trial
from .trials import Comparison, Samples

_INDEX_CACHE_MB = 100 * MIB / 1e6

ROW = Row(
    "wide",
    "170,000 reducers, 400 maps, the default index cache",
    # The blocks are tiny, so that the data is no larger than the indexes.
    Trial(Blocks(8, reducers=170_000, maps=400)),
    (Goal(CPU, under=25), Goal(MORE_MEMORY, under=round(1.25 * _INDEX_CACHE_MB))),
)


class WideComparison(Comparison):
    def measure(self, row: Row) -> Samples:
        with ExitStack() as stack:
            contenders = {}
            for label, server, trial in self._servers(row, stack):
                session = stack.enter_context(self.rig.connect(server, trial))
                at_rest = usage.reset_peak_mb(server.process.pid)
                contenders[label] = partial(self._read, session, at_rest)
                # Unrecorded: fills the index cache.
                contenders[label](0)
            return self._alternate(contenders, self.plan.runs)

    def _read(self, session: Session, at_rest_mb: float, seed: int) -> Sample:
        """Reducers from anywhere in the shuffle each fetch a block of every map."""
        blocks, pid, chance = session.trial.blocks, session.server.process.pid, random.Random(seed)
        usage.preload(self.rig.data(blocks))
        seconds, count, cpu = 0.0, 0, usage.cpu_seconds(pid)
        while seconds < self.plan.seconds:
            order = chance.sample(range(1, blocks.reducers + 1), 2 * session.trial.connections)
            reply = self.rig.client.call("waves", sessions=[session.number], orders=[order])
            seconds, count = seconds + reply["seconds"][0], count + reply["blocks"][0]
        sample = {CPU.key: (usage.cpu_seconds(pid) - cpu) / count * 1e6}
        # Stock's heap has grown in earlier rows.
        if isinstance(session.server, Faro):
            sample[MORE_MEMORY.key] = usage.peak_mb(pid) - at_rest_mb
        return sample
