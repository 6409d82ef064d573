"""Numba's translation of typed code to LLVM IR, with shortcuts for what kernels do most."""

import functools
import operator
from collections.abc import Hashable

from llvmlite.ir import Instruction, MDValue, Value
from numba.core import cgutils, ir, typed_passes
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.types import Type
from numba.core.typing import Context, Signature


@functools.cache
def resolve_call(context: Context, function: Hashable, args: tuple[Type, ...]) -> Signature:
    """Numba would try every overload of an operator again at each use."""
    return context.resolve_function_type(function, args, {})


class _Lower(Lower):
    """Lowers operators without repeating their type inference, and limits loop unrolling."""

    def init(self) -> None:
        super().init()
        self._terminators: dict[int, Instruction] = {}  # by the identity of Numba's block

    def _find_singly_assigned_variable(self) -> None:
        """Find the variables that need no stack slot. Numba keeps only those of a single block."""
        assigned: dict[str, bool] = {}  # whether only once, and before every use
        for _, block in sorted(self.blocks.items()):
            for statement in block.body:
                target = statement.target if isinstance(statement, ir.Assign) else None
                for variable in statement.list_vars():
                    if variable is not target:
                        assigned.setdefault(variable.name, False)
                if target:
                    assigned[target.name] = target.name not in assigned
        self._singly_assigned_vars = {name for name, is_single in assigned.items() if is_single}
        self._blk_local_varmap: dict[str, Value] = {}

    def pre_block(self, block: ir.Block) -> None:
        pass  # Numba would look for `del` and `try`.

    def post_block(self, block: ir.Block) -> None:
        super().post_block(block)
        self._terminators[id(block)] = self.builder.block.terminator

    def post_lower(self) -> None:
        """Unroll only loops with a constant trip count. Unrolling the others takes long to compile,
        and adds branches that are mispredicted in short loops."""
        super().post_lower()
        hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        graph = compute_cfg_from_blocks(self.blocks)
        for loop in graph.loops().values():
            loop_id = MDValue(self.module, (), str(len(self.module.metadata)))
            loop_id.operands = loop_id, hint  # LLVM identifies a loop by a self-reference
            for label, _ in graph.predecessors(loop.header):
                if label in loop.body:
                    self._terminators[id(self.blocks[label])].set_metadata("llvm.loop", loop_id)

    def storevar(self, value: Value, name: str, argidx: int | None = None) -> None:
        """Store without the reference counts and debug information that Numba prepares."""
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca(self, name: str, kind: Type) -> Value:
        return cgutils.alloca_once(self.builder, self.context.get_value_type(kind))

    def lower_expr(self, result_type: Type, expression: ir.Expr) -> Value:
        if expression.op in ("pair_first", "pair_second"):  # the result of an iterator
            pair = self.loadvar(expression.value.name)
            return self.builder.extract_value(pair, int(expression.op == "pair_second"))
        return super().lower_expr(result_type, expression)

    def _emit_operator(self, op: Hashable, signature: Signature, *operands: ir.Var) -> Value:
        typing_context = self.context.typing_context
        function = typing_context.resolve_value_type(op)
        resolved = resolve_call(typing_context, function, signature.args)
        values = tuple(map(self._cast_var, operands, signature.args))
        return self.context.get_function(function, resolved)(self.builder, values)

    def lower_binop(self, result_type: Type, expression: ir.Expr, op: Hashable) -> Value:
        if op in (operator.pow, operator.ipow):  # only these are faster with a constant operand
            return super().lower_binop(result_type, expression, op)
        signature = self.fndesc.calltypes[expression]
        result = self._emit_operator(op, signature, expression.lhs, expression.rhs)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_getitem(
        self, result_type: Type, _: ir.Expr, array: ir.Var, index: ir.Var, signature: Signature
    ) -> Value:
        result = self._emit_operator(operator.getitem, signature, array, index)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_setitem(
        self, array: ir.Var, index: ir.Var, value: ir.Var, signature: Signature
    ) -> Value:
        return self._emit_operator(operator.setitem, signature, array, index, value)


@register_pass(mutates_CFG=True, analysis_only=False)
class LowerToLLVM(typed_passes.NativeLowering):
    _name = "boostwood_lowering"
    lowering_class = _Lower
