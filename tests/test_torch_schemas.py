"""Saved `torch.export` programs hold the operators' schemas, so one may only gain options with defaults, at its end."""

import torch

import segarray.torch_operators  # noqa: F401

#: As first released. Add a new operator here, and change none.
RELEASED = """
affine(Tensor x, Tensor? a, Tensor? b, ScalarType product, ScalarType dtype, Scalar? a_number, Scalar? b_number) ->
    Tensor
edge_dot(Tensor left, Tensor right, Tensor sources, Tensor targets, Tensor? table, Tensor? weights, Tensor? extremes,
    SymInt[] shape, ScalarType dtype) -> Tensor
edge_sum(Tensor values, Tensor? factors, Tensor indices, Tensor ids, Tensor? table, Tensor? weights, Tensor? extremes,
    SymInt num_segments, bool reverse, ScalarType dtype) -> Tensor
gather(Tensor x, Tensor indices, SymInt axis, bool strict, str? fill, str function) -> Tensor
gather_reduce(Tensor table, Tensor? weights, Tensor indices, Tensor? ids, Tensor? offsets, Tensor? order, SymInt?
    num_segments, SymInt? end, bool partial, str reduce, bool strict, str? fill) -> Tensor
group_ids(Tensor ids, SymInt num_segments, bool strict) -> (Tensor, Tensor)
group_runs(Tensor runs, bool from_lengths, bool partial) -> Tensor
logsumexp_gradient(Tensor x, Tensor? scale, Tensor cotangent, Tensor? where, int[]? axis, ScalarType dtype, Scalar?
    scale_number) -> Tensor
scatter(Tensor x, Tensor? values, Tensor indices, SymInt axis, str? reduce, bool strict, str? constant) -> Tensor
segment_broadcast(Tensor values, Tensor? ids, Tensor? offsets, Tensor? order, SymInt? rows, SymInt axis, str fill, bool
    wraps) -> Tensor
segment_count(Tensor source, Tensor? order, Tensor? where, bool grouped, SymInt? num_segments, SymInt? end, bool
    partial) -> Tensor
segment_ids(Tensor offsets, Tensor? order, SymInt rows) -> Tensor
segment_reduce(Tensor data, Tensor? ids, Tensor? offsets, Tensor? order, Tensor? where, SymInt? num_segments, SymInt?
    end, bool partial, SymInt axis, str function, bool repeatable, float correction, str? fill, ScalarType? dtype, bool
    wraps) -> Tensor
segment_reduce_gradient(Tensor data, Tensor? cotangent, Tensor? ids, Tensor? offsets, Tensor? order, Tensor? where,
    SymInt? num_segments, SymInt? end, bool partial, SymInt axis, str function, float correction, ScalarType? dtype) ->
    Tensor
segment_softmax(Tensor data, Tensor? ids, Tensor? offsets, Tensor? order, Tensor? where, SymInt? num_segments, SymInt?
    end, bool partial, SymInt axis, str form) -> Tensor
segment_softmax_gradient(Tensor y, Tensor cotangent, Tensor? ids, Tensor? offsets, Tensor? order, Tensor? where, SymInt?
    num_segments, SymInt? end, bool partial, SymInt axis, str form) -> Tensor
softmax(Tensor x, Tensor? scale, Tensor? where, int[]? axis, str function, bool keepdims, ScalarType? dtype, Scalar?
    scale_number) -> Tensor
softmax_gradient(Tensor y, Tensor cotangent, Tensor? where, int[]? axis, str form, float factor) -> Tensor
take(Tensor x, Tensor indices, SymInt? axis, bool strict, str? fill) -> Tensor
"""


def test_saved_programs_still_load():
    lines = RELEASED.replace("\n ", "").strip().splitlines()
    released = {schema.name: schema for schema in (torch._C.parse_schema(f"segarray::{line}") for line in lines)}
    assert set(released) == {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("segarray::")}
    for name, old in released.items():
        new = torch._C._get_schema(name, "")
        assert new.is_backward_compatible_with(old), f"{new} cannot load {old}"
