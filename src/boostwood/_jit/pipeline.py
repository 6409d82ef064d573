"""The steps of Numba's compiler that kernels need. Omitting the others shortens the first run.

Kernels have no reference counts, closures, generators or array expressions, so the passes for those
are omitted. A helper stays IR until a kernel links it, and LLVM optimizes each kernel once.
"""

from collections.abc import Hashable, Mapping, Sequence
from types import SimpleNamespace

from llvmlite import binding as llvm
from numba.core import ir, typed_passes, untyped_passes
from numba.core.analysis import dead_branch_prune
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.rewrites.static_binop import DetectStaticBinops
from numba.core.rewrites.static_getitem import RewriteConstGetitems, RewriteConstSetitems
from numba.core.rewrites.static_raise import RewriteConstRaises
from numba.core.ssa import reconstruct_ssa
from numba.core.types import Type
from numba.core.typing import Context, Signature

from boostwood._jit.builtins import REPLACEMENTS
from boostwood._jit.lowering import LowerToLLVM, resolve_call


class _CachingContext:
    """A typing context that resolves each call of an operator or intrinsic once."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def resolve_function_type(
        self, function: Hashable, args: Sequence[Type], keywords: Mapping[str, Type]
    ) -> Signature:
        if keywords:
            return self._context.resolve_function_type(function, args, keywords)
        return resolve_call(self._context, function, tuple(args))


@register_pass(mutates_CFG=True, analysis_only=False)
class _PrepareTyping(FunctionPass):
    """Numba's rewrites and SSA form, without the liveness analysis that it runs after each."""

    _name = "boostwood_prepare_typing"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        function = state.func_ir
        dead_branch_prune(function, state.args)
        for label, block in function.blocks.items():
            for assignment in block.find_insts(ir.Assign):
                source = assignment.value
                if isinstance(source, ir.Global) and source.name in REPLACEMENTS:
                    # Numba refuses another value under the name of a built-in function.
                    source.name, source.value = f"kernel_{source.name}", REPLACEMENTS[source.name]
            for rewrite_class in _REWRITES:
                while (rewrite := rewrite_class(state)).match(function, block, None, None):
                    function.blocks[label] = block = rewrite.apply()
        state.func_ir = function = reconstruct_ssa(function)
        function._definitions = build_definitions(function.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _StripPhis(typed_passes.PreLowerStripPhis):
    _name = "boostwood_strip_phis"

    def run_pass(self, state: StateDict) -> bool:
        state.func_ir = function = self._strip_phi_nodes(state.func_ir)
        function._definitions = build_definitions(function.blocks)
        return True


_REWRITES = DetectStaticBinops, RewriteConstGetitems, RewriteConstSetitems, RewriteConstRaises
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    _PrepareTyping,
    typed_passes.NopythonTypeInference,
    _StripPhis,
    LowerToLLVM,
    typed_passes.NoPythonBackend,
)


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Only shrink the IR, which is copied at every level of calls."""
        module.data_layout, builder = self._codegen._data_layout, self._codegen._pass_builder()
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        manager.run(module, builder)

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(3)
        options.loop_interleaving = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """IR for the kernels that link it. It never reaches the execution engine."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # only Python callers need an environment

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class KernelCompiler(CompilerBase):
    def __init__(
        self, typing_context: Context, context: BaseContext, _: object, *rest: object
    ) -> None:
        super().__init__(typing_context, context, self._create_library(context), *rest)
        self.state.typingctx = _CachingContext(typing_context)

    def _create_library(self, context: BaseContext) -> JITCodeLibrary:
        library = _KernelLibrary(context.codegen(), "kernel")
        library.enable_object_caching()
        return library

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("boostwood")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class HelperCompiler(KernelCompiler):
    def _create_library(self, context: BaseContext) -> JITCodeLibrary:
        return _HelperLibrary(context.codegen(), "helper")
