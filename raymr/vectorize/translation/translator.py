"""Translation of calls, and of whole functions. Only what is known to have no side effects is accepted."""

import builtins
import dataclasses
import inspect
import operator
import sysconfig
from collections.abc import Sequence
from datetime import timedelta
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
)
from typing import Any, Literal

from raymr.runtime import task_api
from raymr.vectorize import ir
from raymr.vectorize.builtin_data import SCALAR_TYPES
from raymr.vectorize.bytecode import (
    IS_SUPPORTED_INTERPRETER,
    decode_instructions,
    is_generator_code,
    unwrap_callable,
)
from raymr.vectorize.ir import ALWAYS, Attribute, Constant, FunctionRole, Method, Program, Variable
from raymr.vectorize.operations import is_supported
from raymr.vectorize.operations.containers import copy_as_row
from raymr.vectorize.simplification import simplify_conditions
from raymr.vectorize.translation.builder import Builder
from raymr.vectorize.translation.builtin_definitions import BUILTIN_DEFINITIONS, select_by_key
from raymr.vectorize.translation.classes import is_plain_exception_class, is_plain_record_class
from raymr.vectorize.translation.frame import Frame
from raymr.vectorize.translation.names import Location, NameResolver
from raymr.vectorize.translation.regex_calls import is_regex_function, translate_regex_call
from raymr.vectorize.translation.symbols import (
    NULL,
    BoundMethod,
    Captured,
    Closure,
    FutureInstance,
    LocalIterator,
    LocalList,
    LocalTuple,
    PendingGenerator,
    State,
    Symbol,
    UnsupportedError,
)

_MAX_CALL_DEPTH = 12
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")
_DATA_TYPES = SCALAR_TYPES | {tuple, list, dict, set, frozenset}
_ITERABLE_CONSUMERS = (sum, min, max, any, all, tuple, sorted, dict, Method("join"))
_DICT_VIEWS = (Method("keys"), Method("values"), Method("items"))
_DICT_CONSTRUCTORS = (dict, Method("copy"), copy_as_row)
_KEYWORD_PARAMETERS: dict[Any, tuple[int, dict[str, Any]]] = {
    Method("split"): (1, {"sep": None, "maxsplit": -1}),
    Method("rsplit"): (1, {"sep": None, "maxsplit": -1}),
    round: (1, {"ndigits": None}),
    sum: (1, {"start": 0}),
    timedelta: (
        0,
        dict.fromkeys(("days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks"), 0),
    ),
}
"""For an operation, the number of its positional-only parameters, and the defaults of the others."""
_EFFECT_INSTRUCTIONS = (
    "STORE_GLOBAL",
    "STORE_ATTR",
    "DELETE_GLOBAL",
    "DELETE_ATTR",
    "IMPORT_NAME",
    "LOAD_SPECIAL",
)
_MUTATING_INSTRUCTIONS = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")


def translate_function(fn: Any, role: FunctionRole, location: Location = "worker") -> Program | str:
    """Return the program that `fn` computes in `role`, or else the reason why it must be interpreted."""
    if not IS_SUPPORTED_INTERPRETER:
        return "this Python version's bytecode"
    try:
        program = Translator(location).translate(fn, role)
        return simplify_conditions(program) if location == "worker" else program
    except UnsupportedError as error:
        return f"{error} (line {error.line} of {error.function_name})" if error.line else str(error)
    except Exception as error:  # Such as a call with the wrong arguments, which the interpreter will report.
        return f"code that could not be analyzed ({type(error).__name__}: {error})"


class Translator:
    """The translation of one function, with all the functions that it calls inlined."""

    def __init__(self, location: Location) -> None:
        self.builder = Builder(self._run_generator)
        self.names = NameResolver(location)
        self.may_mutate_unknown_object = False
        """Whether rows that are handed to the interpreter could modify an object that they did not create."""
        self._is_in_driver = location != "worker"
        self._handles_exceptions = False
        self._call_depth = 0

    def translate(self, fn: Any, role: FunctionRole) -> Program:
        """Return the program for `fn`. Raise `UnsupportedError` if there is none."""
        state, builder = State(ALWAYS), self.builder
        argument = builder.create_mutable(state, parameter := Variable())
        result = self.call(state, self.capture_callable(fn), [argument], {})
        if result is NULL:
            raise UnsupportedError("an exception on every path")
        cardinality: Literal["one", "many", "filter"]
        if role == "filter":
            cardinality, output = "filter", builder.to_bool(state, result)
        elif role == "flat_map" or (role == "map" and isinstance(result, PendingGenerator)):
            cardinality, output = "many", builder.to_list(state, result, is_final=True)
        else:
            cardinality, output = "one", builder.to_operand(state, result)
        mutates_argument = state.heap[argument] is not parameter
        if mutates_argument and role in ("filter", "value"):
            raise UnsupportedError("the modification of the record")
        if self.may_mutate_unknown_object and self.names.captures_mutable:
            raise UnsupportedError("an assignment that may modify a captured list, dict or set")
        return Program(
            parameter,
            builder.statements,
            output,
            cardinality,
            mutates_argument,
            self.names.captures_mutable,
            self.names.reads_shared_global,
            self._handles_exceptions,
        )

    def capture_callable(self, fn: Any) -> Symbol:
        """Return the symbol that a task calls, given `fn` as an operator received it."""
        cls = unwrap_callable(fn).function
        call = inspect.getattr_static(cls, "__call__", None) if isinstance(cls, type) else None
        if self._is_in_driver and type(call) is FunctionType:
            return BoundMethod(Captured(call, cls.__name__), FutureInstance(cls))
        return Captured(fn, getattr(cls, "__name__", type(cls).__name__))

    def load_attribute(self, state: State, owner: Symbol, name: str, is_called: bool) -> Symbol:
        """Return the symbol for `owner.name`."""
        if isinstance(owner, Captured | FutureInstance):
            return self.names.load_attribute(owner, name)
        if is_called or (isinstance(owner, Constant) and is_supported(Method(name))):
            return BoundMethod(name, owner)
        if name.startswith("_"):
            raise UnsupportedError(f"the attribute `{name}`")
        return self.builder.apply(state, Attribute(name), owner)

    def call(
        self, state: State, callee: Symbol, arguments: Sequence[Symbol], keywords: dict[str, Symbol]
    ) -> Symbol:
        """Return the result of a call, or `NULL` if it always raises."""
        match callee:
            case Closure():
                variables = _bind_arguments(callee, arguments, keywords)
                if is_generator_code(callee.code):
                    return PendingGenerator(callee, variables)
                return self._run_frame(state, callee, variables, None)
            case BoundMethod("append" | "extend" as name, receiver) if len(arguments) == 1 and not keywords:
                self.builder.append(state, receiver, arguments[0], is_spread=name == "extend")
                return Constant(None)
            case BoundMethod("update", receiver) if len(arguments) <= 1:
                for source in (*arguments, self.call(state, Captured(dict, "dict"), [], keywords)):
                    self.builder.mutate(state, receiver, ir.merge_dicts, source)
                return Constant(None)
            case BoundMethod(str(name), receiver):
                return self._call_operation(
                    state, Method(name), f".{name}()", [receiver, *arguments], keywords
                )
            case BoundMethod(method, receiver):
                return self.call(state, method, [receiver, *arguments], keywords)
            case Captured():
                return self._call_captured(state, callee, list(arguments), keywords)
        raise UnsupportedError("a call to a computed function")

    def _call_captured(
        self, state: State, callee: Captured, arguments: list[Symbol], keywords: dict[str, Symbol]
    ) -> Symbol:
        bound, name = unwrap_callable(callee.value), callee.name
        function = bound.function
        arguments[:0] = [
            self.names.capture(each, type(each).__name__, callee.is_shared) for each in bound.arguments
        ]
        keywords = {
            key: self.names.capture(each, key, callee.is_shared) for key, each in bound.keywords.items()
        } | keywords
        if (function is min or function is max) and keywords.keys() == {"key"} and len(arguments) == 1:
            function, arguments = select_by_key, [Captured(function, name), *arguments]
        if type(function) in (type, BuiltinFunctionType):
            function = BUILTIN_DEFINITIONS.get(function, function)
        if is_regex_function(function):
            return translate_regex_call(self.builder, state, function, arguments, keywords)
        if type(function) is FunctionType and not is_supported(function):
            if _is_library_function(function):
                raise UnsupportedError(f"the call to `{name}`")
            return self.call(
                state, self.names.capture_function(function, callee.is_shared), arguments, keywords
            )
        if is_plain_exception_class(function):
            self.builder.apply(
                state, ir.build_tuple, *arguments, *keywords.values()
            )  # The message uses them.
            return Captured(function, name)
        if type(function) is type and is_plain_record_class(function):
            return self._build_instance(state, function, arguments, keywords)
        if type(function) is operator.itemgetter and len(arguments) == 1 and not keywords:
            keys = (self.names.capture(key, name) for key in function.__reduce__()[1])
            items = [self.builder.apply(state, operator.getitem, arguments[0], key) for key in keys]
            return items[0] if len(items) == 1 else LocalTuple(tuple(items))
        if type(function) is MethodDescriptorType and function.__objclass__ in _DATA_TYPES and arguments:
            is_instance = self.builder.apply(state, isinstance, arguments[0], Constant(function.__objclass__))
            self.builder.apply(state, ir.require, is_instance)
            return self._call_operation(state, Method(function.__name__), name, arguments, keywords)
        if type(function) is BuiltinFunctionType and type(function.__self__) in _DATA_TYPES - {type(None)}:
            arguments.insert(0, self.names.capture(function.__self__, name, callee.is_shared))
            function = Method(function.__name__)
        elif type(function) not in (type, BuiltinFunctionType, FunctionType):
            raise UnsupportedError(f"the call to `{name}`")
        return self._call_operation(state, function, name, arguments, keywords)

    def _call_operation(
        self, state: State, operation: Any, name: str, arguments: list[Symbol], keywords: dict[str, Symbol]
    ) -> Symbol:
        builder = self.builder
        if operation is dict and keywords:
            result = self._call_operation(state, dict, name, arguments, {})
            for key, value in keywords.items():
                builder.mutate(state, result, ir.set_item, Constant(key), value)
            return result
        if keywords:
            arguments = _make_positional(operation, name, arguments, keywords)
        if operation is iter and len(arguments) == 1:
            return builder.get_iterator(state, arguments[0])
        if operation is list and len(arguments) <= 1:
            builder.append(state, copy := LocalList(state.condition), (arguments or [Constant(())])[0], True)
            return copy
        if operation in _DICT_VIEWS and len(arguments) == 1:
            return LocalIterator(
                builder.apply(state, ir.list_dict_view, *arguments, Constant(operation.name))
            )
        if operation is range:
            return LocalIterator(builder.apply(state, ir.list_range, *arguments))
        if operation is zip:
            return LocalIterator(
                builder.apply(state, ir.list_zip, *(builder.to_list(state, each) for each in arguments))
            )
        if not is_supported(operation):
            raise UnsupportedError(f"the call to `{name}`")
        if operation is isinstance and len(arguments) == 2:
            arguments[1] = _resolve_class_info(arguments[1])
        is_consumer = operation in _ITERABLE_CONSUMERS and len(arguments) == 1 + isinstance(operation, Method)
        if is_consumer and isinstance(arguments[-1], LocalIterator | PendingGenerator):
            unbounded_count = builder.unbounded_count
            arguments[-1] = builder.to_list(state, arguments[-1])
            if operation in (any, all) and builder.unbounded_count > unbounded_count:
                raise UnsupportedError(f"a regular expression that `{name}` may skip")
        result = builder.apply(state, operation, *arguments)
        return builder.create_mutable(state, result) if operation in _DICT_CONSTRUCTORS else result

    def _build_instance(
        self, state: State, cls: type, arguments: list[Symbol], keywords: dict[str, Symbol]
    ) -> Symbol:
        is_tuple = issubclass(cls, tuple)
        constructor: Any = cls.__new__ if is_tuple else vars(cls)["__init__"]
        fields = _bind_arguments(
            self.names.capture_function(constructor, False), [NULL, *arguments], keywords
        )
        del fields[constructor.__code__.co_varnames[0]]
        if is_tuple:
            contents: Symbol = LocalTuple(tuple(fields.values()))
        else:
            items = (
                each
                for field in dataclasses.fields(cls)
                for each in (Constant(field.name), fields[field.name])
            )
            contents = self.builder.apply(state, ir.build_dict, *items)
        return self.builder.apply(state, ir.build_instance, Constant(cls), contents)

    def _run_frame(
        self, state: State, function: Closure, variables: dict[str, Symbol], outputs: LocalList | None
    ) -> Symbol:
        if function.code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise UnsupportedError("an async function")
        if self._call_depth == _MAX_CALL_DEPTH:
            raise UnsupportedError("recursion")
        self._call_depth += 1
        entry = dataclasses.replace(state.fork(state.condition), stack=[], variables=variables)
        returned = Frame(self, function, outputs).run(entry)
        self._call_depth -= 1
        if returned is None:
            return NULL
        state.heap, state.frozen = returned.heap, returned.frozen
        return returned.stack[0]

    def _run_generator(self, generator: PendingGenerator, state: State) -> LocalList:
        self._run_frame(state, generator.function, generator.variables, outputs := LocalList(state.condition))
        return outputs

    def check_exception_handlers(self, function: Closure, translated_indices: set[int]) -> None:
        """Check the code of `function` that only the interpreter runs, after an exception is caught.

        It must not change what other rows compute. Counters cannot, so they are allowed here.
        """
        if any(instruction.name == "PUSH_EXC_INFO" for instruction in decode_instructions(function.code)):
            self._handles_exceptions = True
            self._check_untranslated_code(function, function.code, translated_indices)

    def _check_untranslated_code(
        self, function: Closure, code: CodeType, translated_indices: set[int]
    ) -> None:
        cells = dict(zip(function.code.co_freevars, function.cells))
        for index, (name, _, value, line, *_) in enumerate(decode_instructions(code)):
            if index in translated_indices:
                continue
            is_side_effect_free = name not in _EFFECT_INSTRUCTIONS
            if name == "LOAD_CONST" and type(value) is CodeType:
                self._check_untranslated_code(function, value, set())
            elif name == "LOAD_GLOBAL":
                is_side_effect_free = _is_side_effect_free(self.names.load_global(function, value))
            elif name.endswith("_DEREF") and value in cells:
                is_side_effect_free = name == "LOAD_DEREF" and _is_side_effect_free(cells[value])
            elif name == "LOAD_ATTR" and value not in ("append", "extend"):
                is_side_effect_free = is_supported(Method(value)) or is_supported(Attribute(value))
            elif name in (*_MUTATING_INSTRUCTIONS, "LOAD_ATTR") or (
                name == "BINARY_OP" and value.endswith("=")
            ):
                self.may_mutate_unknown_object = True
            if not is_side_effect_free:
                error = UnsupportedError(f"`{value}` in an exception handler")
                error.line, error.function_name = line, function.code.co_name
                raise error


def _is_side_effect_free(symbol: Symbol) -> bool:
    if not isinstance(symbol, Captured):
        return isinstance(symbol, Constant)
    value = symbol.value
    is_operation = type(value) in (type, BuiltinFunctionType) and is_supported(value)
    return (
        is_operation
        or value is task_api.count
        or type(value) is ModuleType
        or is_plain_exception_class(value)
    )


def _is_library_function(function: FunctionType) -> bool:
    path = function.__code__.co_filename
    is_standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path
    is_print = function is builtins.print  # Ray replaces the built-in with a Python function.
    return is_standard or is_print or function.__globals__ is vars(task_api)


def _resolve_class_info(symbol: Symbol) -> Constant:
    classes = symbol.items if isinstance(symbol, LocalTuple) else (symbol,)
    if not all(
        isinstance(each, Captured) and type(each.value) is type and each.value in _DATA_TYPES
        for each in classes
    ):
        raise UnsupportedError("`isinstance` with a class that is not built in")
    return Constant(tuple(each.value for each in classes))


def _make_positional(
    operation: Any, name: str, arguments: list[Symbol], keywords: dict[str, Symbol]
) -> list[Symbol]:
    required_count, defaults = _KEYWORD_PARAMETERS.get(operation, (0, {}))
    remaining = list(defaults)[len(arguments) - required_count :]
    if len(arguments) < required_count or not keywords.keys() <= set(remaining):
        raise UnsupportedError(f"the call to `{name}`" + " with keyword arguments" * is_supported(operation))
    return [*arguments, *(keywords.get(key, Constant(defaults[key])) for key in remaining)]


def _bind_arguments(
    function: Closure, arguments: Sequence[Symbol], keywords: dict[str, Symbol]
) -> dict[str, Symbol]:
    """Return the parameters of `function` in order, with their values. Raise if the call is invalid."""
    code = function.code
    if code.co_flags & inspect.CO_VARKEYWORDS:
        raise UnsupportedError("a function with a **parameter")
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    positional_names, extra = names[: code.co_argcount], tuple(arguments[code.co_argcount :])
    values = dict(zip(reversed(positional_names), reversed(function.defaults))) | function.keyword_defaults
    values |= dict(zip(positional_names, arguments)) | keywords
    has_varargs = code.co_flags & inspect.CO_VARARGS
    keyword_names = names[max(code.co_posonlyargcount, len(arguments) - len(extra)) :]
    if (
        values.keys() != set(names)
        or not keywords.keys() <= set(keyword_names)
        or (extra and not has_varargs)
    ):
        raise UnsupportedError(f"a call to `{code.co_name}` with the wrong arguments")
    variables = {name: values[name] for name in names}
    return variables | ({code.co_varnames[len(names)]: LocalTuple(extra)} if has_varargs else {})
