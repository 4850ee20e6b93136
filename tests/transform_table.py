"""Kernels of several shapes, and a use of each of loopy's transforms that fits them."""

import re
from collections.abc import Callable
from typing import NamedTuple

import islpy as isl
import loopy as lp
import numpy as np
import pyopencl as cl
from loopy.kernel.data import UnrollTag
from support import ON_LOOPY_MAIN, assert_same, oracle, run

import argred


def data(n=8, m=6, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"a": (n, m), "b": (m,), "r": (n,), "c": (m, 3), "cube": (n, 2, m)}
    return {name: rng.integers(1, 9, shape).astype(np.float32) for name, shape in shapes.items()}


class Shape(NamedTuple):
    inames: str
    text: str
    operand: Callable  # of the arrays, in NumPy. It may give a mask too

    def make(self, make_kernel=argred.make_kernel, **options):
        bounds = {"i": "n", "j": "m", "k": 3, "p": 3, "h": 2}
        domain = f"{{[{','.join(self.inames)}]: {' and '.join(f'0<={x}<{bounds[x]}' for x in self.inames)}}}"
        t_unit = make_kernel(domain, self.text, silenced_warnings=["v1_scheduler_fallback"], **options)
        return lp.add_dtypes(t_unit, dict.fromkeys(data().keys() & t_unit.default_entrypoint.arg_dict, np.float32))

    def expected(self, arrays):
        operand = self.operand(**arrays)
        operand, mask = operand if isinstance(operand, tuple) else (operand, True)
        values, indices = oracle(operand, mask=mask)
        return {"v": values, "ix": indices} if "v[" in self.text else {"ix": indices % 100}


def picks(operand):
    return f"v[i], ix[i] = argmin(j, {operand}, j) {{id=pick}}"


SHAPES = {
    "plain": Shape("ij", picks("a[i,j]"), lambda a, **_: a),
    "in_expression": Shape("ij", "ix[i] = argmin(j, a[i,j], j) % 100 {id=pick}", lambda a, **_: a),
    "masked": Shape("ij", picks("where(a[i,j] > r[i], a[i,j])"), lambda a, r, **_: (a, a > r[:, None])),
    "fused": Shape("ij", picks("abs(a[i,j] - b[j]) * r[i]"), lambda a, b, r, **_: abs(a - b) * r[:, None]),
    "inner_sum": Shape("ijk", picks("sum(k, abs(a[i,j] - c[j,k]))"), lambda a, c, **_: abs(a[..., None] - c).sum(-1)),
    "feeders": Shape(
        "ijp",
        f"""
        for i
            <> s = 2*r[i]  {{id=scale}}
            <> w[p] = r[i] * p  {{id=weights}}
            <> d = a[i,j] - s  {{id=gap}}
            <> e = d*d + w[j % 3]  {{id=cost}}
            {picks("e")}
        end
        """,
        lambda a, r, **_: (a - 2 * r[:, None]) ** 2 + r[:, None] * (np.arange(a.shape[1], dtype=np.float32) % 3),
    ),
    "cube": Shape(
        "ihj",
        "v[i,h], ix[i,h] = argmin(j, cube[i,h,j] + a[i,j], j) {id=pick}",
        lambda cube, a, **_: cube + a[:, None],
    ),
}


class Use(NamedTuple):
    """*needs* are names that the kernel must have, or with a minus must lack. *inputs* and *outputs* adapt arrays."""

    transform: Callable
    needs: str = ""
    inputs: tuple = ()
    outputs: tuple = ()
    on_device: bool = False
    fixed: bool = False  # the sizes are constants

    def fits(self, shape):
        names = re.findall(r"\w+", shape.text)
        return all((name.lstrip("-") in names) != name.startswith("-") for name in self.needs.split())

    def apply(self, shape, **options):
        options.setdefault("target", lp.PyOpenCLTarget() if self.on_device else lp.ExecutableCTarget())
        t_unit = shape.make(**options)
        return self.transform(lp.fix_parameters(t_unit, n=8, m=6) if self.fixed else t_unit)

    def check(self, t_unit, shape, queue):
        """Compare with the oracle, for rows without a candidate too."""
        wanted = t_unit.default_entrypoint.arg_dict
        for m in [6] if self.fixed else [6, 0]:
            arrays = data(m=m)
            values = arrays | {name: adapt(arrays[name]) for name, adapt in self.inputs} | {"n": 8, "m": m}
            values |= {"matrix": values["a"], "width": m}
            if isinstance(wanted.get("a"), lp.ImageArg):
                values["a"] = cl.image_from_array(queue.context, values["a"], 1)
            out = run(t_unit, queue, **{name: value for name, value in values.items() if name in wanted})
            out |= {name: adapt(out[name]) for name, adapt in self.outputs if name in out}
            for name, expected in shape.expected(arrays).items():
                assert_same(out[name], expected)


def rows(t_unit, **tags):
    return lp.split_iname(t_unit, "i", 4, **tags)


def groups(t_unit):
    return rows(t_unit, outer_tag="g.0", inner_tag="l.0")


def on_kernel(transform):
    return lambda t_unit: t_unit.with_kernel(transform(t_unit.default_entrypoint))


def as_rule(t_unit):
    return lp.extract_subst(t_unit, "element", "a[x, y]", "x, y")


def with_other(t_unit, first=False):
    """Fused with a kernel that has no reduction."""
    other = lp.make_kernel(
        "{[i]: 0<=i<n}", "twice[i] = 2*i {id=other}", target=getattr(t_unit.target, "base", type(t_unit.target))()
    )
    return lp.fuse_kernels([other, t_unit] if first else [t_unit, other])


def in_two_loops(t_unit):
    return lp.duplicate_inames(with_other(t_unit), "i", "id:other", new_inames="i2")


def in_one_loop(kernel):
    candidates = lp.get_kennedy_unweighted_fusion_candidates(kernel, frozenset(["i", "i2"]))
    return lp.rename_inames_in_batch(kernel, candidates)


def private(t_unit, names):
    return lp.set_temporary_address_space(lp.infer_unknown_types(t_unit), names, "private")


def aliased(t_unit, names, **options):
    return lp.allocate_temporaries_for_base_storage(lp.alias_temporaries(private(t_unit, names), names, **options))


def concatenated(t_unit):
    t_unit = lp.privatize_temporaries_with_inames(lp.infer_unknown_types(t_unit), "i", "d,e")
    return lp.concatenate_arrays(t_unit, ["d", "e"], "both")


def guarded_and_freed(kernel):
    never = frozenset([lp.symbolic.parse("i < 0")])
    kernel = lp.map_instructions(kernel, "id:pick", lambda insn: insn.copy(predicates=never))
    return lp.remove_predicates_from_insn(kernel, never, "id:pick")


def with_new_id(kernel):
    renamed = [insn.copy(id="best") if insn.id == "pick" else insn for insn in kernel.instructions]
    return lp.replace_instruction_ids(kernel.copy(instructions=renamed), {"pick": ["best"]})


def in_two_stages(t_unit):
    t_unit = lp.add_barrier(groups(t_unit), "id:scale or id:weights", "id:gap", within_inames=frozenset())
    t_unit = lp.save_and_reload_temporaries(lp.preprocess_kernel(t_unit))
    return t_unit.with_kernel(lp.get_one_linearized_kernel(t_unit.default_entrypoint, t_unit.callables_table))


def shared_weights(t_unit):
    t_unit = lp.set_temporary_address_space(lp.tag_inames(t_unit, {"i": "g.0", "p": "l.0"}), "w", "local")
    return lp.add_inames_for_unused_hw_axes(t_unit)


def batched(t_unit):
    return lp.to_batched(t_unit, 2, {"a", "v", "ix"}.intersection(t_unit.default_entrypoint.arg_dict))


def privatized(t_unit):
    return lp.privatize_temporaries_with_inames(rows(t_unit), "i_inner")


FORTRAN = [("a", np.asfortranarray)]
ROW_BLOCKS = [("a", lambda a: a.reshape(2, 4, a.shape[1]))]
COLUMN_BLOCKS = [("a", lambda a: a.reshape(8, a.shape[1] // 3, 3))]
IN_FOURS = "[n] -> {[i] -> [high, low]: i = 4*high + low and 0 <= low < 4}"

#: A key names functions of loopy's, and after a colon perhaps this use of them.
USES = {
    "add_and_infer_dtypes": Use(lambda k: lp.add_prefetch(lp.add_and_infer_dtypes(k, {}), "a[i, :]"), fixed=True),
    "add_barrier": Use(
        lambda k: lp.add_barrier(lp.tag_inames(k, "i:g.0"), "id:scale", "id:gap", synchronization_kind="local"),
        "s",
        on_device=True,
    ),
    "add_dependency": Use(lambda k: lp.add_dependency(with_other(k), "id:pick", "id:other")),
    "add_dtypes": Use(lambda k: lp.add_dtypes(k, {"ix": np.int64})),
    "add_inames_to_insn remove_inames_from_insn": Use(
        lambda k: lp.add_inames_to_insn(lp.remove_inames_from_insn(k, frozenset("i"), "id:pick"), "i", "id:pick")
    ),
    "add_inames_for_unused_hw_axes set_temporary_address_space": Use(shared_weights, "w", on_device=True),
    "add_nosync": Use(lambda k: lp.add_nosync(k, "any", "id:scale", "id:gap"), "s"),
    "add_padding": Use(
        lambda k: lp.add_padding(k, "a", 0, 8), inputs=[("a", lambda a: np.hstack([a, -a[:, :2]])[:, :6])], fixed=True
    ),
    "add_prefetch: element": Use(lambda k: lp.add_prefetch(k, "a"), "-h"),
    "add_prefetch: element in a given loop": Use(lambda k: lp.add_prefetch(k, "a", fetch_outer_inames="i,j"), "-h"),
    "add_prefetch: over rows": Use(lambda k: lp.add_prefetch(rows(k), "r", "i_inner"), "r"),
    "add_prefetch: whole vector": Use(lambda k: lp.add_prefetch(k, "b[:]"), "b", fixed=True),
    "add_prefetch: local, over rows": Use(
        lambda k: lp.add_prefetch(groups(k), "r", "i_inner", default_tag="l.0"), "r", on_device=True
    ),
    "add_prefetch: local, a column": Use(
        lambda k: lp.add_prefetch(groups(k), "a", "i_inner", default_tag="l.auto"), "-h", on_device=True
    ),
    "add_prefetch: local, whole vector": Use(
        lambda k: lp.add_prefetch(groups(k), "b[:]", default_tag="l.auto", fetch_outer_inames="i_outer"),
        "b",
        on_device=True,
        fixed=True,
    ),
    "affine_map_inames": Use(lambda k: lp.affine_map_inames(k, "i", "row", "row = i + 3")),
    "alias_temporaries": Use(lambda k: aliased(k, ["d", "e"], synchronize_for_exclusive_use=False), "d"),
    "allocate_temporaries_for_base_storage": Use(lambda k: aliased(k, ["w"]), "w"),
    "assignment_to_subst: scalar": Use(lambda k: lp.assignment_to_subst(k, "s"), "s"),
    "assignment_to_subst: array": Use(lambda k: lp.assignment_to_subst(k, "w"), "w"),
    "assignment_to_subst: in the loop": Use(lambda k: lp.assignment_to_subst(lp.assignment_to_subst(k, "d"), "e"), "d"),
    "assume": Use(lambda k: rows(lp.assume(k, "n mod 4 = 0"))),
    "buffer_array": Use(
        lambda k: lp.buffer_array(rows(lp.infer_unknown_types(k)), "ix", "i_inner", "0", default_tag=None)
    ),
    "change_arg_to_image": Use(lambda k: lp.change_arg_to_image(k, "a"), on_device=True, fixed=True),
    "chunk_iname": Use(lambda k: lp.chunk_iname(k, "i", 3), on_device=True),
    "collect_common_factors_on_increment": Use(lambda k: lp.collect_common_factors_on_increment(k, "s"), "s"),
    "concatenate_arrays": Use(concatenated, "d", fixed=True),
    "duplicate_inames": Use(lambda k: lp.duplicate_inames(with_other(k), "i", "not id:other")),
    "duplicate_inames: by id": Use(lambda k: lp.duplicate_inames(with_other(k), "i", "id:pick"), "v -s"),
    "expand_subst": Use(lambda k: lp.expand_subst(as_rule(k))),
    "extract_subst: element": Use(as_rule),
    "extract_subst: difference": Use(lambda k: lp.extract_subst(k, "apart", "a[x, y] - b[y]", "x, y"), "b"),
    "find_padding_multiple": Use(
        lambda k: lp.split_array_axis(k, "a", 0, lp.find_padding_multiple(k, "a", 0, 8)), inputs=ROW_BLOCKS, fixed=True
    ),
    "fix_parameters": Use(lambda k: k, fixed=True),
    "fold_constants": Use(lp.fold_constants),
    "fuse_kernels": Use(with_other),
    "get_kennedy_unweighted_fusion_candidates rename_inames_in_batch": Use(
        lambda k: on_kernel(in_one_loop)(in_two_loops(k)), "v -p"
    ),
    "infer_arg_descr": Use(lambda k: lp.infer_arg_descr(lp.infer_unknown_types(k))),
    "infer_unknown_types": Use(
        lambda k: lp.split_array_axis(lp.infer_unknown_types(lp.infer_unknown_types(k)), "a", 0, 4), inputs=ROW_BLOCKS
    ),
    "join_inames": Use(lambda k: lp.join_inames(k, ["i", "h"], "both"), "h", fixed=True),
    "join_inames: after a split": Use(lambda k: lp.join_inames(rows(k), ["i_outer", "i_inner"], "both"), fixed=True),
    "make_reduction_inames_unique": Use(lp.make_reduction_inames_unique),
    "map_domain": Use(lambda k: lp.map_domain(k, isl.BasicMap(IN_FOURS))),
    "map_instructions remove_predicates_from_insn": Use(on_kernel(guarded_and_freed)),
    "precompute": Use(
        lambda k: lp.precompute(as_rule(groups(k)), "element", "i_inner", default_tag="l.0"), "-h", on_device=True
    ),
    "precompute: a temporary": Use(
        lambda k: lp.precompute(lp.assignment_to_subst(k, "w"), "w_subst", default_tag=None), "w"
    ),
    "preprocess_kernel preprocess_program linearize": Use(lambda k: lp.linearize(lp.preprocess_kernel(k))),
    "prioritize_loops": Use(lambda k: lp.prioritize_loops(rows(k), "i_inner,i_outer,j")),
    "privatize_temporaries_with_inames": Use(privatized),
    "realize_reduction": Use(lambda k: lp.realize_reduction(lp.infer_unknown_types(k))),
    "remove_instructions remove_unused_arguments": Use(
        lambda k: lp.remove_unused_arguments(lp.remove_instructions(with_other(k), {"other"}))
    ),
    "remove_unused_inames": Use(lp.remove_unused_inames),
    "rename_argument": Use(lambda k: lp.rename_argument(lp.rename_argument(k, "a", "matrix"), "m", "width")),
    "rename_callable": Use(lambda k: lp.rename_callable(k, "loopy_kernel", "rows")),
    "rename_iname": Use(lambda k: lp.rename_iname(k, "i", "row")),
    "rename_inames": Use(lambda k: lp.rename_inames(in_two_loops(k), ["i", "i2"], "row")),
    "replace_instruction_ids": Use(on_kernel(with_new_id)),
    "save_and_reload_temporaries": Use(in_two_stages, "s", on_device=True, fixed=True),
    "set_argument_order": Use(lambda k: lp.set_argument_order(k, sorted(k.default_entrypoint.arg_dict)[::-1])),
    "set_array_axis_names": Use(lambda k: lp.add_prefetch(lp.set_array_axis_names(k, "a", "row,column"), "a"), "-h"),
    "set_instruction_priority": Use(lambda k: lp.set_instruction_priority(k, "id:pick", 5)),
    "set_temporary_address_space": Use(
        lambda k: lp.set_temporary_address_space(k, "d,w", "global"), "d", on_device=True
    ),
    "simplify_indices": Use(lambda k: lp.simplify_indices(rows(k))),
    "split_array_axis: rows": Use(lambda k: lp.split_array_axis(k, "a", 0, 4), inputs=ROW_BLOCKS),
    "split_array_axis: columns": Use(lambda k: lp.split_array_axis(k, "a", 1, 3), inputs=COLUMN_BLOCKS),
    "split_array_axis: output": Use(
        lambda k: lp.split_array_axis(k, "ix", 0, 4), outputs=[("ix", lambda ix: ix.reshape(8, *ix.shape[2:]))]
    ),
    "split_array_dim: rows": Use(lambda k: lp.split_array_dim(k, ("a", 0), 4), inputs=ROW_BLOCKS),
    "split_array_dim: columns": Use(lambda k: lp.split_array_dim(k, ("a", 1), 3), inputs=COLUMN_BLOCKS),
    "split_iname: slabs": Use(lambda k: lp.split_iname(k, "i", 3, slabs=(1, 1), inner_tag="unr")),
    "split_iname: by id": Use(lambda k: lp.split_iname(with_other(k), "i", 3, within="id:pick"), "v -s"),
    "tag_array_axes": Use(lambda k: lp.tag_array_axes(k, "a", "f,f"), inputs=FORTRAN),
    "tag_array_axes: any stride": Use(
        lambda k: lp.tag_array_axes(k, "a", "stride:auto,stride:auto"), inputs=FORTRAN, on_device=True
    ),
    "tag_inames": Use(lambda k: lp.tag_inames(rows(k), {"i_inner": "ilp"})),
    "tag_instructions": Use(
        lambda k: lp.split_iname(with_other(lp.tag_instructions(k, "best", "id:*")), "i", 3, within="tag:best")
    ),
    "to_batched": Use(
        batched, inputs=[("a", lambda a: np.stack([-a, a]))], outputs=[(x, lambda both: both[1]) for x in ("v", "ix")]
    ),
    "unprivatize_temporaries_with_inames": Use(
        lambda k: lp.unprivatize_temporaries_with_inames(privatized(k), "i_inner")
    ),
    "untag_inames": Use(
        lambda k: on_kernel(lambda x: lp.untag_inames(x, "i_inner", UnrollTag))(rows(k, inner_tag="unr"))
    ),
}
if ON_LOOPY_MAIN:
    del USES["affine_map_inames"]
