"""Types that keep occurring at the same instants, and so cannot be told apart as sources."""

import numpy as np
from scipy import sparse

from bayestpp.numerics.compiled import Ints
from bayestpp.numerics.ragged import cells_of
from bayestpp.numerics.streams import Streams


def find_twins(streams: Streams, share: float) -> Ints:
    """Pairs of types of which each has over ``share`` of its events at the other's times."""
    offsets = streams.cause_offsets[: len(streams.phase)]
    label, sequence = cells_of(offsets)
    time = streams.cause_time[: len(label)]
    order = np.lexsort((time, sequence))
    moment = np.cumsum(
        np.r_[False, (np.diff(time[order]) != 0) | (np.diff(sequence[order]) != 0)][: len(order)]
    )
    present = sparse.csr_array(
        (np.ones(len(order)), (label[order], moment)), shape=(len(offsets), len(order))
    )
    together = (present @ present.T).toarray()
    alone = np.diag(together)
    return np.argwhere(np.triu(together > share * np.maximum.outer(alone, alone), k=1)).copy()
