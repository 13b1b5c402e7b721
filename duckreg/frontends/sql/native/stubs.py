"""The few lines of machine code that DuckDB calls, in LLVM's language.

With these, opening a database runs no Python and cannot raise, and neither Numba nor torch loads
until a function is used. `{name}` is an address: given to `assemble`, or of a function of DuckDB's
or Python's.
"""

import ctypes
import re
from typing import Any

from duckreg.frontends.sql.native.capi import address, duckdb
from duckreg.kernels import state_layout

# Each thread has this many tickets, and uses the one at its call's number modulo this.
TICKETS = 8

_OPENING = """
define i32 @describe(ptr %descriptor) {
  store i32 1, ptr %descriptor
  %name = getelementptr i64, ptr %descriptor, i64 3
  store ptr {name}, ptr %name
  %entry = getelementptr i64, ptr %descriptor, i64 7
  store ptr @entry, ptr %entry
  ret i32 0
}

; `functions` holds pairs of a function and what registers it, and ends with null.
define i8 @entry(ptr %extension, ptr %access) {
start:
  %slot = alloca ptr
  %skip = load volatile i64, ptr {skip_new_databases}
  %wanted = icmp eq i64 %skip, 0
  br i1 %wanted, label %connect, label %done
connect:
  %field = getelementptr i64, ptr %access, i64 1
  %get_database = load ptr, ptr %field
  %handle = call ptr %get_database(ptr %extension)
  %database = load ptr, ptr %handle
  %status = call i32 {duckdb_connect}(ptr %database, ptr %slot)
  %connected = icmp eq i32 %status, 0
  br i1 %connected, label %next, label %done
next:
  %place = phi ptr [{functions}, %connect], [%after, %add]
  %function = load ptr, ptr %place
  %last = icmp eq ptr %function, null
  br i1 %last, label %disconnect, label %add
add:
  %connection = load ptr, ptr %slot
  %second = getelementptr i64, ptr %place, i64 1
  %register = load ptr, ptr %second
  call i32 %register(ptr %connection, ptr %function)
  %after = getelementptr i64, ptr %place, i64 2
  br label %next
disconnect:
  call void {duckdb_disconnect}(ptr %slot)
  br label %done
done:
  ret i8 1
}
"""

_CALLING = """
; Runs a function of `dispatch`, and is true if that is. A Ctrl-C that it meets is signalled again.
define i1 @run_python(ptr %callable, ptr %info, ptr %set_error, i64 %a, ptr %b, ptr %c, i64 %d) {
start:
  %exiting = load volatile i64, ptr {exiting}
  %alive = icmp eq i64 %exiting, 0
  br i1 %alive, label %call, label %stop
call:
  %lock = call i32 {PyGILState_Ensure}()
  %result = call ptr (ptr, ptr, ...) {PyObject_CallFunction}(
    ptr %callable, ptr {five_words}, ptr %info, i64 %a, ptr %b, ptr %c, i64 %d)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %clear, label %unlock
unlock:
  %true = icmp eq ptr %result, {True}
  call void {Py_DecRef}(ptr %result)
  call void {PyGILState_Release}(i32 %lock)
  ret i1 %true
clear:
  %matches = call i32 {PyErr_ExceptionMatches}(ptr {KeyboardInterrupt})
  call void {PyErr_Clear}()
  call void {PyGILState_Release}(i32 %lock)
  %ctrl_c = icmp ne i32 %matches, 0
  br i1 %ctrl_c, label %signal_again, label %stop
signal_again:
  call void {PyErr_SetInterrupt}()
  br label %stop
stop:
  call void %set_error(ptr %info, ptr {stopped})
  ret i1 false
}

define i1 @python(ptr %info, ptr %set_error, i64 %function, ptr %chunk, ptr %out, i64 %kernel_ran) {
  %fine = call i1 @run_python(
    ptr {dispatch}, ptr %info, ptr %set_error, i64 %function, ptr %chunk, ptr %out, i64 %kernel_ran)
  ret i1 %fine
}

; Runs the kernel on this thread's ticket for the chunk's call, after Python has issued one.
define i64 @read_rows(ptr %info, ptr %set_error, i64 %function, ptr %chunk, ptr %out) {
start:
  %vector = call ptr {duckdb_data_chunk_get_vector}(ptr %chunk, i64 0)
  %numbers = call ptr {duckdb_vector_get_data}(ptr %vector)
  %number = load i64, ptr %numbers
  br label %find
find:
  %exiting = load volatile i64, ptr {exiting}
  %alive = icmp eq i64 %exiting, 0
  br i1 %alive, label %table, label %issue
table:
  %tickets = call ptr {PyThread_tss_get}(ptr {tickets_key})
  %none = icmp eq ptr %tickets, null
  br i1 %none, label %issue, label %match
match:
  %place = urem i64 %number, TICKETS
  %ticket = getelementptr [4 x i64], ptr %tickets, i64 %place
  %call = load i64, ptr %ticket
  %same = icmp eq i64 %call, %number
  br i1 %same, label %enter, label %issue
enter:
  %kernel_at = getelementptr i64, ptr %ticket, i64 1
  %argument_at = getelementptr i64, ptr %ticket, i64 2
  %busy = getelementptr i64, ptr %ticket, i64 3
  store atomic i64 1, ptr %busy seq_cst, align 8
  %kernel = load atomic ptr, ptr %kernel_at seq_cst, align 8
  %revoked = icmp eq ptr %kernel, null
  br i1 %revoked, label %leave, label %run
leave:
  store atomic i64 0, ptr %busy release, align 8
  br label %issue
issue:
  %issued = call i1 @python(ptr %info, ptr %set_error, i64 %function, ptr %chunk, ptr %out, i64 0)
  br i1 %issued, label %find, label %done
run:
  %argument = load ptr, ptr %argument_at
  %wants_python = call i64 %kernel(ptr %argument, ptr %chunk, ptr %out)
  store atomic i64 0, ptr %busy release, align 8
  %content = icmp eq i64 %wants_python, 0
  br i1 %content, label %done, label %visit
visit:
  call i1 @python(ptr %info, ptr %set_error, i64 %function, ptr %chunk, ptr %out, i64 1)
  br label %done
done:
  ret i64 %number
}

; True if the kernel is still running. Once it is not, it never will be again.
define i64 @revoke(ptr %ticket) {
  %kernel_at = getelementptr i64, ptr %ticket, i64 1
  %busy = getelementptr i64, ptr %ticket, i64 3
  store atomic i64 0, ptr %kernel_at seq_cst, align 8
  %running = load atomic i64, ptr %busy seq_cst, align 8
  ret i64 %running
}
"""

_FUNCTIONS = """
define void @scalar(ptr %info, ptr %chunk, ptr %out) {
  %function = call i64 {duckdb_scalar_function_get_extra_info}(ptr %info)
  call i1 @python(
    ptr %info, ptr {duckdb_scalar_function_set_error}, i64 %function, ptr %chunk, ptr %out, i64 0)
  ret void
}

define void @predict(ptr %info, ptr %chunk, ptr %out) {
  %function = call i64 {duckdb_scalar_function_get_extra_info}(ptr %info)
  call i64 @read_rows(
    ptr %info, ptr {duckdb_scalar_function_set_error}, i64 %function, ptr %chunk, ptr %out)
  ret void
}

; The aggregate `feed`. A state is one word: 0, or the call if it had a vector's first row.
define void @update(ptr %info, ptr %chunk, ptr %states) {
start:
  %rows = call i64 {duckdb_data_chunk_get_size}(ptr %chunk)
  %empty = icmp eq i64 %rows, 0
  br i1 %empty, label %done, label %feed
feed:
  %function = call i64 {duckdb_aggregate_function_get_extra_info}(ptr %info)
  %number = call i64 @read_rows(
    ptr %info, ptr {duckdb_aggregate_function_set_error}, i64 %function, ptr %chunk, ptr null)
  %state = load ptr, ptr %states
  store i64 %number, ptr %state, align 1
  br label %done
done:
  ret void
}

define i64 @state_size(ptr %info) {
  ret i64 8
}

define void @start_state(ptr %info, ptr %state) {
  store i64 0, ptr %state, align 1
  ret void
}

define void @combine(ptr %info, ptr %sources, ptr %targets, i64 %count) {
start:
  br label %next
next:
  %i = phi i64 [0, %start], [%after, %body]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %body, label %done
body:
  %source_at = getelementptr ptr, ptr %sources, i64 %i
  %target_at = getelementptr ptr, ptr %targets, i64 %i
  %source = load ptr, ptr %source_at
  %target = load ptr, ptr %target_at
  %theirs = load i64, ptr %source, align 1
  %ours = load i64, ptr %target, align 1
  %either = or i64 %theirs, %ours
  store i64 %either, ptr %target, align 1
  %after = add i64 %i, 1
  br label %next
done:
  ret void
}

define void @finalize(ptr %info, ptr %states, ptr %out, i64 %count, i64 %offset) {
start:
  %data = call ptr {duckdb_vector_get_data}(ptr %out)
  %results = getelementptr i64, ptr %data, i64 %offset
  br label %next
next:
  %i = phi i64 [0, %start], [%after, %body]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %body, label %done
body:
  %state_at = getelementptr ptr, ptr %states, i64 %i
  %state = load ptr, ptr %state_at
  %number = load i64, ptr %state, align 1
  %result = getelementptr i64, ptr %results, i64 %i
  store i64 %number, ptr %result
  %after = add i64 %i, 1
  br label %next
done:
  ret void
}
"""

# The aggregates that users call. `%call` is a record of the type `state_layout.CALL`.
_AGGREGATES = """
define i1 @serve(ptr %info, i64 %wanted, ptr %call, ptr %states, i64 %out) {
  %fine = call i1 @run_python(
    ptr {dispatch_aggregate}, ptr %info, ptr {duckdb_aggregate_function_set_error},
    i64 %wanted, ptr %call, ptr %states, i64 %out)
  ret i1 %fine
}

; Runs the kernel in a slot, which Python fills on first use. At exit, `serve` stops the query.
define void @run_slot(ptr %info, ptr %slot, ptr %first, ptr %second, i64 %count) {
start:
  %call = alloca [CALL_WORDS x i64]
  br label %find
find:
  %kernel = load atomic ptr, ptr %slot acquire, align 8
  %exiting = load volatile i64, ptr {exiting}
  %filled = icmp ne ptr %kernel, null
  %alive = icmp eq i64 %exiting, 0
  %ready = and i1 %filled, %alive
  br i1 %ready, label %run, label %link
link:
  %linked = call i1 @serve(ptr %info, i64 LINK, ptr %call, ptr null, i64 0)
  br i1 %linked, label %find, label %done
run:
  %types = load volatile i64, ptr {types}
  store i64 %types, ptr %call
  %count_at = getelementptr i64, ptr %call, i64 1
  store i64 %count, ptr %count_at
  %fault = call i64 %kernel(ptr %call, ptr %first, ptr %second)
  %fine = icmp eq i64 %fault, 0
  br i1 %fine, label %done, label %refuse
refuse:
  call i1 @serve(ptr %info, i64 %fault, ptr %call, ptr null, i64 0)
  br label %done
done:
  ret void
}

define i64 @model_size(ptr %info) {
  ret i64 STATE_BYTES
}

; No width, and no rows.
define void @model_start(ptr %info, ptr %state) {
  store [2 x i64] zeroinitializer, ptr %state, align 1
  ret void
}

define void @model_update(ptr %info, ptr %chunk, ptr %states) {
  call void @run_slot(ptr %info, ptr {update}, ptr %chunk, ptr %states, i64 0)
  ret void
}

define void @model_combine(ptr %info, ptr %sources, ptr %targets, i64 %count) {
  call void @run_slot(ptr %info, ptr {combine}, ptr %sources, ptr %targets, i64 %count)
  ret void
}

define void @model_finalize(ptr %info, ptr %states, i64 %out, i64 %count, i64 %offset) {
  %call = alloca [CALL_WORDS x i64]
  %count_at = getelementptr i64, ptr %call, i64 1
  %offset_at = getelementptr i64, ptr %call, i64 2
  store i64 %count, ptr %count_at
  store i64 %offset, ptr %offset_at
  call i1 @serve(ptr %info, i64 FINALIZE, ptr %call, ptr %states, i64 %out)
  ret void
}

; There is nothing to free. But DuckDB would stream the running window of an aggregate without a
; destructor: it would solve for one row at a time, and pass each vector's first row in place of
; all its others.
define void @model_destroy(ptr %states, i64 %count) {
  ret void
}
"""

_NUMBERS = {
    "TICKETS": TICKETS,
    "CALL_WORDS": state_layout.CALL.itemsize // 8,
    "STATE_BYTES": state_layout.STATE_BYTES,
    "LINK": state_layout.LINK,
    "FINALIZE": state_layout.FINALIZE,
}


def assemble(addresses: dict[str, int]) -> Any:
    """An engine whose `get_function_address` finds each function above."""
    from llvmlite import binding

    def constant(name: re.Match[str]) -> str:
        if name[1].startswith("duckdb_"):
            found = getattr(duckdb, name[1].removeprefix("duckdb_")).address
        else:
            found = addresses.get(name[1]) or address(getattr(ctypes.pythonapi, name[1]))
        return f"inttoptr (i64 {found} to ptr)"

    code = _OPENING + _CALLING + _FUNCTIONS + _AGGREGATES
    for name, number in _NUMBERS.items():
        code = code.replace(name, str(number))
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.check_jit_execution()
    machine = binding.Target.from_default_triple().create_target_machine(opt=0)
    module = binding.parse_assembly(re.sub(r"\{(\w+)\}", constant, code))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
