"""The names that argred uses from the submodules of loopy. No file outside this folder imports from those."""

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
    LocalInameTagBase,
    UnrollTag,
    VectorizeTag,
    parse_tag,
)
from loopy.kernel.function_interface import ArrayArgDescriptor, ValueArgDescriptor, get_kw_pos_association
from loopy.kernel.tools import find_recursive_dependencies
from loopy.library.function import MakeTupleCallable, get_loopy_callables
from loopy.library.reduction import (
    ArgMaxReductionOperation,
    ArgMinReductionOperation,
    ReductionOperation,
    SumReductionOperation,
    parse_reduction_op,
)
from loopy.match import And, Id, MatchExpressionBase, Not, Or, parse_match
from loopy.preprocess import _preprocess_single_kernel, filter_reachable_callables
from loopy.schedule import CallKernel, EnterLoop, LeaveLoop, ReturnFromKernel, RunInstruction, get_insn_ids_for_block_at
from loopy.schedule.tools import get_kernel_arg_info, get_subkernel_arg_info
from loopy.symbolic import (
    ResolvedFunction,
    SubArrayRef,
    TypedCSE,
    UncachedIdentityMapper,
    UncachedWalkMapper,
    flatten,
    get_dependencies,
    get_start_subscript_from_sar,
    parse,
)
from loopy.tools import LoopyKeyBuilder
from loopy.translation_unit import (
    CallablesInferenceContext,
    add_callable_to_table,
    make_clbl_inf_ctx,
    rename_resolved_functions_in_a_single_kernel,
    resolve_callables,
)
from loopy.type_inference import TypeInferenceMapper, TypeReader
