"""The passes that Numba runs on a kernel. Its usual ones serve arrays and reference counts, and take twice as long.

A kernel may call plain Python functions, which are inlined, and so leave no symbol that cached kernels could share.
"""

from functools import cache
from itertools import count
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from numba.core import analysis, bytecode, ir, ir_utils, ssa, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.interpreter import Interpreter

_numbers = count()


def _function_in(value: Any) -> Any:
    return isinstance(value, ir.Global | ir.FreeVar) and isinstance(value.value, FunctionType) and value.value


def _flattened(function: FunctionType, identity: Any = None) -> Any:
    """Numba's code for a function, without the branches that its closure settles, and with its callees inlined."""
    identity = identity or bytecode.FunctionIdentity.from_function(function)
    code = Interpreter(identity).interpret(bytecode.ByteCode(identity))
    analysis.dead_branch_prune(code, [types.int64] * code.arg_count)
    code._definitions = ir_utils.build_definitions(code.blocks)
    labels, pending = count(max(code.blocks) + 1), list(code.blocks.values())
    while pending:
        block = pending.pop()
        for at, statement in enumerate(block.body):
            call: Any = getattr(statement, "value", None)
            is_call = isinstance(call, ir.Expr) and call.op == "call"
            if is_call and (callee := _function_in(ir_utils.guard(code.get_definition, call.func))):
                pending.append(_splice(code.blocks, labels, block, at, _flattened(callee).blocks))
                break
    for block in code.blocks.values():
        for statement in block.find_insts(ir.Assign):
            if _function_in(statement.value):
                statement.value = ir.Const(None, statement.loc)
    return code


def _splice(blocks: Any, labels: Any, block: Any, at: int, callee: Any) -> Any:
    """Put a callee's blocks in place of the call `at` a statement. Returns the block of the statements after it."""
    call, scope, suffix = block.body[at], block.scope, f"_{next(_numbers)}"
    renamed = cache(lambda name: scope.define(name.replace(".", "_") + suffix, call.loc))
    ir_utils.visit_vars(callee, lambda variable, _: renamed(variable.name), None)
    moved, after = {label: next(labels) for label in sorted(callee)}, next(labels)
    for label, part in callee.items():
        for statement in part.find_insts(ir.Assign):
            if isinstance(value := statement.value, ir.Arg):
                statement.value = call.value.args[value.index]
            elif getattr(value, "op", None) == "cast":
                statement.value = value.value
        if isinstance(last := part.terminator, ir.Return):
            part.body[-1:] = ir.Assign(last.value, call.target, last.loc), ir.Jump(after, last.loc)
        elif isinstance(last, ir.Jump):
            last.target = moved[last.target]
        else:
            last.truebr, last.falsebr = moved[last.truebr], moved[last.falsebr]
        part.scope, blocks[moved[label]] = scope, part
    rest = blocks[after] = ir.Block(scope, call.loc)
    rest.body, block.body[at:] = block.body[at + 1 :], [ir.Jump(moved[min(callee)], call.loc)]
    return rest


@register_pass(mutates_CFG=True, analysis_only=False)
class _Flatten(FunctionPass):  # type: ignore[misc]
    _name = "segarray_flatten"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = _flattened(state.func_id.func, state.func_id)
        code.blocks = ir_utils.simplify_CFG(code.blocks)
        state.func_ir, state.nargs = ssa.reconstruct_ssa(code), code.arg_count
        code._definitions = ir_utils.build_definitions(code.blocks)
        return True


@cache
class _Typing:
    """A typing context that resolves each call once. Numba would try every overload of `+` in every round."""

    def __init__(self, context: Any) -> None:
        self._context, self._resolve = context, cache(lambda *call: context.resolve_function_type(*call, {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, named: Any) -> Any:
        if named:
            return self._context.resolve_function_type(function, arguments, named)
        return self._resolve(function, tuple(arguments))


@cache
class _Codegen(JITCPUCodegen):  # type: ignore[misc]
    def _customize_tm_features(self) -> str:
        """AMD's `insertq` has no AVX form, and takes a hundred times as long between instructions that have."""
        return str(super()._customize_tm_features()).replace("+sse4a", "-sse4a")


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """LLVM optimises once, where Numba would have it go three times."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        # Unrolled loops take long to compile, and their many addresses do not fit the registers.
        options.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state, passes = self.state, PassManager("segarray")
        state.typingctx = _Typing(state.typingctx)
        state.library = _Library(_Codegen("segarray"), state.func_id.func_qualname)
        state.library.enable_object_caching()
        for each in (
            _Flatten,
            untyped_passes.GenericRewrites,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(each)
        passes.finalize()
        return [passes]
