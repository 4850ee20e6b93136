"""The names that argred uses as they are from the submodules of loopy. No file outside this folder imports those."""

from loopy.check import check_bounds
from loopy.codegen import UnvectorizableError
from loopy.diagnostic import CannotBranchDomainTree, TypeInferenceFailure
from loopy.expression import VectorizabilityChecker
from loopy.kernel.array import FixedStrideArrayDimTag, VectorArrayDimTag
from loopy.kernel.creation import apply_single_writer_dependency_heuristic
from loopy.kernel.data import (
    AxisTag,
    GroupInameTag,
    HardwareConcurrentTag,
    IlpBaseTag,
    Iname,
    InameImplementationTag,
    LocalInameTagBase,
    UnrollTag,
    VectorizeTag,
    parse_tag,
)
from loopy.kernel.function_interface import ValueArgDescriptor, get_kw_pos_association
from loopy.kernel.tools import find_recursive_dependencies
from loopy.library.function import MakeTupleCallable
from loopy.library.reduction import SumReductionOperation, parse_reduction_op
from loopy.match import And, Id, MatchExpressionBase, Not, Or, parse_match
from loopy.preprocess import filter_reachable_callables
from loopy.schedule import CallKernel, EnterLoop, LeaveLoop, ReturnFromKernel, RunInstruction
from loopy.symbolic import ResolvedFunction, SubArrayRef, flatten, get_dependencies, get_start_subscript_from_sar, parse
from loopy.tools import LoopyKeyBuilder
from loopy.translation_unit import resolve_callables
from loopy.type_inference import TypeReader
