"""Calls `Loss.compute_terms` from a kernel, by the index of the loss.

The dispatch is one LLVM switch over the losses of the registry, with every case inlined. So one
compiled kernel serves all losses, and it also runs on the GPU, which cannot call by address.
"""

from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils

from boostwood._jit.codegen import Context, Definition, define_intrinsic
from boostwood.losses.base import Loss
from boostwood.losses.registry import LOSSES

_FUNCTIONS = list(dict.fromkeys(loss.compute_terms for loss in LOSSES))


def get_loss_index(loss: Loss) -> int:
    """Return the `index` of `loss` for `compute_loss_terms`, or -1 if it is not compiled."""
    return _FUNCTIONS.index(loss.compute_terms) if loss.is_compiled else -1


@define_intrinsic
def compute_loss_terms(
    index: types.Type, parameter: types.Type, y_true: types.Type, raw_score: types.Type
) -> Definition:
    """Return `loss.compute_terms(parameter, y_true, raw_score)` for the loss at `index`."""
    signature = types.UniTuple(raw_score, 3)(parameter, y_true, raw_score)
    function_types = [types.Dispatcher(function) for function in _FUNCTIONS]
    for function_type in function_types:
        function_type.dispatcher.compile(signature.args)

    def emit_switch(
        context: Context, builder: IRBuilder, index_value: Value, *args: Value
    ) -> Value:
        result = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
        *cases, end = (builder.append_basic_block() for _ in range(len(function_types) + 1))
        switch = builder.switch(index_value, cases[0])
        for case_index, (block, function_type) in enumerate(
            zip(cases, function_types, strict=True)
        ):
            switch.add_case(case_index, block)
            builder.position_at_end(block)
            builder.store(context.get_function(function_type, signature)(builder, args), result)
            builder.branch(end)
        builder.position_at_end(end)
        return builder.load(result)

    return signature.return_type, emit_switch
