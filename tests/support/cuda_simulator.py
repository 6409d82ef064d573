"""A GPU simulator: the same kernels, compiled for the CPU, with a coroutine for each thread.

Threads run one at a time. At a barrier a thread hands over to the next one of its warp, block or
grid, in a cycle, so all of them have arrived when it resumes. A missing barrier therefore shows as
a wrong result, and threads that meet at different kinds of barrier abort the launch, as a
misaligned vector does. Needs glibc.
"""

import ctypes
import functools
import re

import numpy as np
from llvmlite import binding as llvm

from boostwood.boosting.cuda import compiler
from boostwood.boosting.cuda.device import STAGING_BYTES, Device

BLOCK_SIZE, BLOCK_COUNT = 128, 2
N_THREADS = BLOCK_SIZE * BLOCK_COUNT
STACK_BYTES, CONTEXT_BYTES, SHARED_BYTES = 1 << 17, 8192, 227 << 10
UNINITIALIZED = 0xA5

RUNTIME = f"""
@current = global i32 0
@direction = global i32 1
@failed = global i32 0
@words = global ptr null
@shared = global ptr null
@contexts = global ptr null
@registers = global [{N_THREADS + 1} x [128 x i64]] zeroinitializer, align 16
@started = global [{N_THREADS} x i8] zeroinitializer
@barrier_sizes = global [{N_THREADS} x i32] zeroinitializer
@shuffled = global [{N_THREADS} x i64] zeroinitializer
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare i32 @setcontext(ptr)
declare i32 @call_kernel(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define void @resume_thread(i32 %thread) noinline noreturn {{
    store i32 %thread, ptr @current
    %flag = getelementptr i8, ptr @started, i32 %thread
    %was_started = load i8, ptr %flag
    %is_new = icmp eq i8 %was_started, 0
    br i1 %is_new, label %start, label %continue
start:
    store i8 1, ptr %flag
    %contexts = load ptr, ptr @contexts
    %context = getelementptr [{CONTEXT_BYTES} x i8], ptr %contexts, i32 %thread
    call i32 @setcontext(ptr %context)
    unreachable
continue:
    %registers = getelementptr [128 x i64], ptr @registers, i32 %thread
    call void @_longjmp(ptr %registers, i32 1)
    unreachable
}}
define void @end_launch(i32 %failed) noinline noreturn {{
    store i32 %failed, ptr @failed
    call void @_longjmp(ptr getelementptr ([128 x i64], ptr @registers, i32 {N_THREADS}), i32 1)
    unreachable
}}
; `kind` tells barriers of one size apart. A thread resumes only from a barrier of its own kind.
define void @wait_for_group(i32 %size, i32 %kind) noinline {{
    %thread = load i32, ptr @current
    %direction = load i32, ptr @direction
    %stepped = add i32 %thread, %direction
    %positive = add i32 %stepped, %size
    %offset = urem i32 %positive, %size
    %own_offset = urem i32 %thread, %size
    %first = sub i32 %thread, %own_offset
    %next = add i32 %first, %offset
    %own_kind = getelementptr i32, ptr @barrier_sizes, i32 %thread
    store i32 %kind, ptr %own_kind
    %registers = getelementptr [128 x i64], ptr @registers, i32 %thread
    %jumped = call i32 @_setjmp(ptr %registers) returns_twice
    %is_resumed = icmp ne i32 %jumped, 0
    br i1 %is_resumed, label %resumed, label %hand_over
hand_over:
    call void @resume_thread(i32 %next)
    unreachable
resumed:
    %next_slot = getelementptr i32, ptr @barrier_sizes, i32 %next
    %next_kind = load i32, ptr %next_slot
    %is_wrapping = icmp ne i32 %next, %stepped
    %is_same = icmp eq i32 %next_kind, %kind
    %is_valid = or i1 %is_wrapping, %is_same
    br i1 %is_valid, label %done, label %diverged
diverged:
    call void @end_launch(i32 2)
    unreachable
done:
    ret void
}}
define void @check_alignment(ptr %pointer, i64 %alignment) {{
    %address = ptrtoint ptr %pointer to i64
    %remainder = urem i64 %address, %alignment
    %is_aligned = icmp eq i64 %remainder, 0
    br i1 %is_aligned, label %done, label %misaligned
misaligned:
    call void @end_launch(i32 3)
    unreachable
done:
    ret void
}}
define void @run_thread() {{
    %words = load ptr, ptr @words
    %failed = call i32 @call_kernel(ptr %words)
    %has_raised = icmp ne i32 %failed, 0
    br i1 %has_raised, label %end, label %wait
wait:
    call void @wait_for_group(i32 {N_THREADS}, i32 0)
    br label %end
end:
    call void @end_launch(i32 %failed)
    unreachable
}}
define ptr @launch(ptr %words, ptr %shared, ptr %contexts, i32 %direction) {{
    %is_query = icmp eq ptr %words, null
    br i1 %is_query, label %query, label %set_up
query:
    ret ptr @run_thread
set_up:
    store ptr %words, ptr @words
    store ptr %shared, ptr @shared
    store ptr %contexts, ptr @contexts
    store i32 %direction, ptr @direction
    call void @llvm.memset.p0.i64(ptr @started, i8 0, i64 {N_THREADS}, i1 true)
    %own = getelementptr [128 x i64], ptr @registers, i32 {N_THREADS}
    %jumped = call i32 @_setjmp(ptr %own) returns_twice
    %is_done = icmp ne i32 %jumped, 0
    br i1 %is_done, label %done, label %start
start:
    %is_forward = icmp sgt i32 %direction, 0
    %first = select i1 %is_forward, i32 0, i32 {N_THREADS - 1}
    call void @resume_thread(i32 %first)
    unreachable
done:
    %failed = load volatile i32, ptr @failed
    %status = inttoptr i32 %failed to ptr
    ret ptr %status
}}
define i32 @cuda_thread_index() {{
    %thread = load i32, ptr @current
    %index = urem i32 %thread, {BLOCK_SIZE}
    ret i32 %index
}}
define i32 @cuda_block_index() {{
    %thread = load i32, ptr @current
    %index = udiv i32 %thread, {BLOCK_SIZE}
    ret i32 %index
}}
define i32 @cuda_block_size() {{ ret i32 {BLOCK_SIZE} }}
define i32 @cuda_block_count() {{ ret i32 {BLOCK_COUNT} }}
define ptr @cuda_shared_memory(i64 %offset) {{
    %block = call i32 @cuda_block_index()
    %shared = load ptr, ptr @shared
    %address = getelementptr [{SHARED_BYTES} x i8], ptr %shared, i32 %block, i64 %offset
    ret ptr %address
}}
define void @cuda_sync_warp() {{
    call void @wait_for_group(i32 32, i32 1)
    ret void
}}
define void @cuda_sync_block() {{
    call void @wait_for_group(i32 {BLOCK_SIZE}, i32 2)
    ret void
}}
define void @cuda_sync_grid() {{
    call void @wait_for_group(i32 {N_THREADS}, i32 3)
    ret void
}}
define i64 @cuda_shuffle(i64 %value, i32 %lane) noinline {{
    %thread = load i32, ptr @current
    %own_slot = getelementptr i64, ptr @shuffled, i32 %thread
    store i64 %value, ptr %own_slot
    call void @wait_for_group(i32 32, i32 4)
    %first = and i32 %thread, -32
    %offset = and i32 %lane, 31
    %source = or i32 %first, %offset
    %slot = getelementptr i64, ptr @shuffled, i32 %source
    %result = load i64, ptr %slot
    call void @wait_for_group(i32 32, i32 5)
    ret i64 %result
}}
"""

VECTOR_ACCESS = re.compile(r"^.*\b(?:load|store) <.*, ptr (%[^\s,]+), align (4|8|16)\b", re.M)
LIBC = ctypes.CDLL(None)
POINTER = ctypes.c_void_p


@functools.cache
def compile_kernel(kernel, constants):
    """Return the `launch` function of `kernel`, and the engine that owns its code."""
    target = llvm.Target.from_default_triple()
    features = llvm.get_host_cpu_features().flatten()
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features, opt=1, jit=True)
    text = compiler.create_module(kernel, dict(constants), address_space=0)
    text = VECTOR_ACCESS.sub(r"call void @check_alignment(ptr \1, i64 \2)\n\g<0>", text)
    module = llvm.parse_assembly(f"{text}\ndeclare void @check_alignment(ptr, i64)")
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    compiler.link_runtime(module, RUNTIME, "launch")
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
    builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(POINTER, POINTER, POINTER, POINTER, ctypes.c_int)
    return signature(engine.get_function_address("launch")), engine


class SimulatedDevice(Device):
    """Implements the driver's calls on host memory. `direction` is the order of the threads."""

    block_size, block_count = BLOCK_SIZE, BLOCK_COUNT
    uses_constants = False  # as a GPU does, at the cost of a compilation for each set of them

    def __init__(self, max_shared_bytes=SHARED_BYTES, memory_bytes=1 << 32, direction=1):
        self.max_shared_bytes, self.memory_bytes = max_shared_bytes, memory_bytes
        self.direction, self.allocations, self._events = direction, {}, [None, None]
        self._pinned = np.empty(2 * STAGING_BYTES, np.uint8)
        self._set_staging(self._pinned.ctypes.data)
        self._stacks = np.empty((N_THREADS, STACK_BYTES), np.uint8)
        self._contexts = np.zeros((N_THREADS, CONTEXT_BYTES // 8), np.int64)
        self._shared = np.empty((BLOCK_COUNT, SHARED_BYTES), np.uint8)

    def _call_driver(self, name, *arguments):
        if name == "cuMemAlloc":
            if self.allocated_bytes + arguments[0] > self.memory_bytes:
                raise MemoryError
            memory = np.full(arguments[0] + 256, UNINITIALIZED, np.uint8)
            address = memory.ctypes.data + -memory.ctypes.data % 64
            self.allocations[address] = memory, address - memory.ctypes.data + arguments[0]
            return address
        if name == "cuMemFree":
            memory, end = self.allocations.pop(arguments[0])
            assert (memory[end:] == UNINITIALIZED).all(), "a kernel wrote past an array's end"
        elif name == "cuMemGetInfo":
            return self.memory_bytes - self.allocated_bytes, self.memory_bytes
        elif name == "cuMemsetD8":
            ctypes.memset(*arguments)
        elif name.startswith("cuMemcpy"):
            ctypes.memmove(*arguments[:3])
        else:
            assert name.startswith(("cuEvent", "cuStream")), name
        return None

    def check_address(self, address):
        pass

    def launch_kernel(self, kernel, argument, shared_bytes=0, constants=None):
        assert shared_bytes <= self.max_shared_bytes
        launch, _ = compile_kernel(kernel, tuple((constants or {}).items()) * self.uses_constants)
        entry = POINTER(launch(None, None, None, 0))
        for context, stack in zip(self._contexts, self._stacks, strict=True):
            address = POINTER(context.ctypes.data)
            LIBC.getcontext(address)
            context[1:5] = 0, stack.ctypes.data, 0, STACK_BYTES  # uc_link and uc_stack
            LIBC.makecontext(address, entry, 0)
        self._shared[:], words = UNINITIALIZED, compiler.pack_argument(argument)
        arrays = words, self._shared, self._contexts
        status = launch(*(array.ctypes.data for array in arrays), self.direction)
        assert status != 1, "a thread raised an exception"
        assert status != 3, "a vector was misaligned"
        assert status != 2, "threads met at different barriers"
        assert (self._shared[:, shared_bytes:] == UNINITIALIZED).all(), "shared memory overflowed"
