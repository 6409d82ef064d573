"""Compiling a Python kernel to PTX, the GPU's portable assembly.

Numba turns the kernel and the `@helper` and `@inline` functions that it calls into LLVM IR, as for
the CPU, and LLVM's NVPTX back end takes it from there. So both devices run one source for gains,
losses and nodes. No operation is marked for contraction, so there is no fused multiply-add and the
results have the CPU's bits.

A kernel takes one `Struct`. It and its nested structs are passed by value: each thread has a
private copy of their scalar fields, and shares only their arrays. A vector in an array must be
aligned to its size or to 16 bytes.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from boostwood._jit.checksums import add_checksum, read_verified
from boostwood._jit.decorators import announce_compilation, find_cache_path, hash_sources, helper
from boostwood._jit.struct import Struct, StructType
from boostwood.atomic import replace_atomically

type Kernel = Callable[..., None]

ENTRY_NAME = "run_kernel"
_TRIPLE, _ARCHITECTURE = "nvptx64-nvidia-cuda", "sm_80"

# A sense-reversing barrier: the blocks' increments add up to 2**31, which flips the top bit.
_GRID_BARRIER = """{
    .reg .pred %skip, %is_first, %waiting;
    .reg .b32 %index, %increment, %before, %after;
    barrier.sync 0;
    mov.u32 %index, %tid.x;
    setp.ne.u32 %skip, %index, 0;
    @%skip bra DONE;
    mov.u32 %index, %ctaid.x;
    setp.eq.u32 %is_first, %index, 0;
    mov.u32 %increment, %nctaid.x;
    sub.u32 %increment, 0x80000001, %increment;
    selp.u32 %increment, %increment, 1, %is_first;
    atom.add.release.gpu.global.u32 %before, [$0], %increment;
    WAIT: ld.acquire.gpu.global.u32 %after, [$0];
    xor.b32 %after, %after, %before;
    setp.ge.s32 %waiting, %after, 0;
    @%waiting bra WAIT;
    DONE: barrier.sync 0;
}"""

_RUNTIME = """
@shared_memory = external addrspace(3) global [0 x i8], align 16
@grid_counter = addrspace(1) global i32 0, align 128
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
declare i32 @llvm.nvvm.shfl.sync.idx.i32(i32, i32, i32, i32)
declare void @llvm.nvvm.bar.warp.sync(i32)
; With side effects, or LLVM computes every phase's indices at the start and spills them.
define i32 @cuda_thread_index() {
    %index = call i32 asm sideeffect "mov.u32 $0, %tid.x;", "=r"(), !range !{i32 0, i32 BLOCK_SIZE}
    ret i32 %index
}
define i32 @cuda_block_index() {
    %index = call i32 asm sideeffect "mov.u32 $0, %ctaid.x;", "=r"(), !range !{i32 0, i32 65536}
    ret i32 %index
}
define i32 @cuda_block_count() {
    %count = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
    ret i32 %count
}
define i32 @cuda_block_size() { ret i32 BLOCK_SIZE }
define ptr @cuda_shared_memory(i64 %offset) {
    %shared = getelementptr inbounds i8, ptr addrspace(3) @shared_memory, i64 %offset
    %generic = addrspacecast ptr addrspace(3) %shared to ptr
    ret ptr %generic
}
define i64 @cuda_shuffle(i64 %value, i32 %lane) convergent {
    %low = trunc i64 %value to i32
    %shifted = lshr i64 %value, 32
    %high = trunc i64 %shifted to i32
    %new_low = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %low, i32 %lane, i32 31)
    %new_high = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %high, i32 %lane, i32 31)
    %half = insertelement <2 x i32> poison, i32 %new_low, i32 0
    %pair = insertelement <2 x i32> %half, i32 %new_high, i32 1
    %result = bitcast <2 x i32> %pair to i64
    ret i64 %result
}
define void @cuda_sync_warp() convergent {
    call void @llvm.nvvm.bar.warp.sync(i32 -1)
    ret void
}
define void @cuda_sync_block() convergent {
    call void asm sideeffect "barrier.sync 0;", "~{memory}"() convergent
    ret void
}
define void @cuda_sync_grid() convergent {
    call void asm sideeffect "GRID_BARRIER", "l,~{memory}"(
        ptr addrspace(1) @grid_counter) convergent
    ret void
}
""".replace("GRID_BARRIER", _GRID_BARRIER.replace("\n", r"\0A"))

_UNALIGNED_ACCESS = re.compile(
    r"\b((?:load|store) (?:<(\d+) x )?(i8|i16|i32|i64|float|double)\b.*), align 1\b"
)
_BYTE_COUNTS = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}


def get_argument_type(kernel: Kernel) -> StructType:
    annotation = next(iter(kernel.__annotations__.values()))
    return annotation._numba_type_


def _list_struct_types(root: StructType) -> list[StructType]:
    """Return `root` and the types nested in it. A kernel receives one struct of each type."""
    struct_types = [root]
    for struct_type in struct_types:
        for _, kind in struct_type.members:
            if isinstance(kind, StructType) and kind not in struct_types:
                struct_types.append(kind)
    return struct_types


def pack_argument(argument: Struct) -> np.ndarray:
    """Return the words of `argument` and its nested structs, as the entry function reads them."""
    structs, words = {argument._numba_type_: argument}, []
    for struct_type in _list_struct_types(argument._numba_type_):
        struct = structs.get(struct_type)
        words.append(struct.get_words() if struct else np.zeros(struct_type.n_words, np.int64))
        for name, kind in struct_type.members:
            if isinstance(kind, StructType) and struct and name in struct:
                structs[kind] = getattr(struct, name)
    return np.concatenate(words)


def _emit_unpacking(root: StructType, constants: Mapping[str, int], space: int) -> Iterator[str]:
    """Yield IR that copies each struct from `%words` to the stack, where LLVM dissolves it."""
    struct_types, first_word = _list_struct_types(root), 0
    for struct_type in struct_types:
        yield f"%{struct_type.name} = alloca [{struct_type.n_words} x i64]"
    for struct_type in struct_types:
        for name, (start, kind) in struct_type.fields.items():
            for word in range(start, start + 1 + getattr(kind, "ndim", 0)):
                index, constant = first_word + word, constants.get(f"{struct_type.name}.{name}")
                yield f"%from{index} = getelementptr i64, ptr %words, i64 {index}"
                yield f"%to{index} = getelementptr i64, ptr %{struct_type.name}, i64 {word}"
                yield f"%word{index} = load i64, ptr %from{index}"
                value = f"i64 %word{index}" if constant is None else f"i64 {constant}"
                if isinstance(kind, StructType):
                    value = f"ptr %{kind.name}"
                elif isinstance(kind, types.Array) and word == start:
                    pointer = f"ptr addrspace({space})"
                    cast = "addrspacecast" if space else "bitcast"
                    yield f"%global{index} = inttoptr i64 %word{index} to {pointer}"
                    yield f"%generic{index} = {cast} {pointer} %global{index} to ptr"
                    value = f"ptr %generic{index}"
                yield f"store {value}, ptr %to{index}"
        first_word += struct_type.n_words


def _align_access(match: re.Match[str]) -> str:
    return f"{match[1]}, align {min(int(match[2] or 1) * _BYTE_COUNTS[match[3]], 16)}"


def create_module(kernel: Kernel, constants: Mapping[str, int], address_space: int) -> str:
    """Return target-independent IR with `i32 @call_kernel(ptr %words)`, which is 0 on success.

    `constants` replaces fields, named as "Struct.field". Arrays lie in `address_space`.
    """
    argument_type, dispatcher = get_argument_type(kernel), helper(kernel)
    dispatcher.compile((argument_type,))  # type: ignore[attr-defined]
    compiled = dispatcher.overloads[argument_type,]  # type: ignore[attr-defined]
    text = str(compiled.library._get_module_for_linking())
    text = re.sub(r"^target .*$|, !invariant.load !\d+", "", text, flags=re.MULTILINE)
    text = _UNALIGNED_ACCESS.sub(_align_access, text)
    unpacking = "\n".join(_emit_unpacking(argument_type, constants, address_space))
    return f"""{text}
        define i32 @call_kernel(ptr %words) {{
            %result = alloca ptr
            %exception = alloca ptr
            {unpacking}
            %status = call i32 @"{compiled.fndesc.llvm_func_name}"(
                ptr %result, ptr %exception, ptr %{argument_type.name})
            %failed = icmp sgt i32 %status, 0
            %code = zext i1 %failed to i32
            ret i32 %code
        }}"""


def link_runtime(module: llvm.ModuleRef, runtime: str, entry_name: str) -> None:
    """Define the `cuda_*` functions in `module`, and make all but `entry_name` internal."""
    definitions = llvm.parse_assembly(runtime)
    definitions.triple, definitions.data_layout = module.triple, module.data_layout
    module.link_in(definitions)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry_name:
            value.linkage = "internal"


def _generate_ptx(kernel: Kernel, constants: Mapping[str, int], block_size: int) -> str:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(_ARCHITECTURE, "+ptx70", 3)
    text = create_module(kernel, constants, address_space=1)
    text = re.sub(r"(atomicrmw .*) monotonic", r'\1 syncscope("device") monotonic', text)
    text = re.sub(r"^(declare .*@cuda_s(?:ync|huffle).*)", r"\1 convergent", text, flags=re.M)
    n_words = sum(kind.n_words for kind in _list_struct_types(get_argument_type(kernel)))
    module = llvm.parse_assembly(f"""{text}
        define ptx_kernel void @{ENTRY_NAME}(ptr byval([{n_words} x i64]) align 8 %words)
                convergent "nvvm.maxntid"="{block_size}" "nvvm.minctasm"="1" {{
            call i32 @call_kernel(ptr %words)
            ret void
        }}""")
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    link_runtime(module, _RUNTIME.replace("BLOCK_SIZE", str(block_size)), ENTRY_NAME)
    for function in module.functions:
        if not function.is_declaration and function.name != ENTRY_NAME:
            function.add_function_attribute("alwaysinline")
            function.add_function_attribute("convergent")
    options = llvm.create_pipeline_tuning_options(3)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


@functools.cache
def compile_ptx(kernel: Kernel, constants: tuple[tuple[str, int], ...], block_size: int) -> str:
    """Return the PTX of `kernel`, from the disk cache if it is intact and up to date."""
    settings = repr(
        (hash_sources(kernel.__module__), hash_sources(__name__), constants, block_size)
    )
    name = f"{kernel.__name__}.{hashlib.sha256(settings.encode()).hexdigest()[:16]}.ptx"
    directory = find_cache_path(kernel)
    if directory and (cached := read_verified(Path(directory, name))):
        return cached.decode()
    announce_compilation(is_cached=directory is not None)
    with global_compiler_lock:
        ptx = _generate_ptx(kernel, dict(constants), block_size)
    if directory:
        with contextlib.suppress(OSError), replace_atomically(Path(directory, name)) as temporary:
            temporary.write_bytes(add_checksum(ptx.encode()))
    return ptx
