"""The array operations. Each says in one file how it is checked, planned, merged and tuned."""

from argred.operations.arg import BestOfRows
from argred.operations.base import Operation
from argred.operations.extremes import Extremes
from argred.operations.groups import BestOfGroups
from argred.operations.nearest import Nearest
from argred.operations.scan import RunningBest
from argred.operations.segments import BestOfSegments
from argred.operations.topk import TopK
from argred.operations.windows import BestOfWindows
from argred.ordering import FUNCTIONS

#: By the names that ``argred explain`` and ``argred tune`` know them under.
OPERATIONS: dict[str, type[Operation]] = {
    **dict.fromkeys(FUNCTIONS, BestOfRows),
    "argminmax": Extremes,
    "topk": TopK,
    **dict.fromkeys(("cummin", "cummax"), RunningBest),
    **dict.fromkeys(("segment_argmin", "segment_argmax"), BestOfSegments),
    **dict.fromkeys(("group_argmin", "group_argmax"), BestOfGroups),
    **dict.fromkeys(("rolling_argmin", "rolling_argmax"), BestOfWindows),
    "nearest": Nearest,
}
