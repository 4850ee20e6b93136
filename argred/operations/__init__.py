"""The array operations. Each says in one file how it is checked, planned, merged and tuned."""

from argred.operations.arg import BestOfRows
from argred.operations.base import Operation
from argred.operations.nearest import Nearest
from argred.operations.scan import RunningBest
from argred.operations.segments import BestOfSegments
from argred.operations.topk import TopK
from argred.ordering import FUNCTIONS

#: By the names that ``argred explain`` and ``argred tune`` know them under.
OPERATIONS: dict[str, type[Operation]] = {
    **dict.fromkeys(FUNCTIONS, BestOfRows),
    "topk": TopK,
    **dict.fromkeys(("cummin", "cummax"), RunningBest),
    **dict.fromkeys(("segment_argmin", "segment_argmax"), BestOfSegments),
    "nearest": Nearest,
}
