"""Resolution of the global variables, closure variables and attributes that a function captures."""

import inspect
import re
import sys
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any, Literal

from raymr.runtime.broadcast import Broadcast
from raymr.serialization import module_shipping
from raymr.vectorize.builtin_data import get_data_types
from raymr.vectorize.bytecode import get_builtins, get_closure_values
from raymr.vectorize.ir import Constant, Variable
from raymr.vectorize.translation.symbols import (
    NULL,
    BoundMethod,
    Captured,
    Closure,
    FutureInstance,
    LocalTuple,
    Symbol,
    UnsupportedError,
)

Location = Literal["original", "snapshot", "worker"]
"""Which copy of a function is translated: the user's, one deserialized in the driver, or a worker's.

In the driver, the instances and broadcast values that only a worker loads become unassigned variables, so the
program can be analyzed but not evaluated.
"""

_MAX_TUPLE_LENGTH = 64


class NameResolver:
    """Converts captured objects to symbols, and records what kinds of state they expose."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._constants: dict[int, tuple[Constant, bool]] = {}
        self.captures_mutable = False
        self.reads_shared_global = False

    def capture(self, value: Any, name: str, is_shared: bool = False) -> Symbol:
        """Return the symbol for `value`. `is_shared` means that other functions can reach it."""
        if id(value) not in self._constants:
            if not (types := get_data_types(value)):
                if type(value) is tuple and len(value) <= _MAX_TUPLE_LENGTH:
                    return LocalTuple(tuple(self.capture(item, name, is_shared) for item in value))
                return Captured(value, name, is_shared)
            self._constants[id(value)] = Constant(value), not types.isdisjoint((list, dict, set))
        constant, is_mutable = self._constants[id(value)]
        if is_shared and is_mutable:
            raise UnsupportedError(f"`{name}`, which is mutable and belongs to an imported module")
        self.captures_mutable |= is_mutable
        self.reads_shared_global |= is_shared
        return constant

    def capture_function(self, function: FunctionType, is_shared: bool) -> Closure:
        """Return the symbol for `function`, with the values of its closure and default arguments."""
        is_shared |= self._is_shared_namespace(function.__globals__)
        cells = {
            name: self.capture(value, name, is_shared) for name, value in get_closure_values(function).items()
        }
        keyword_defaults = function.__kwdefaults__ or {}
        return Closure(
            function.__code__,
            function.__globals__,
            get_builtins(function),
            tuple(cells.get(name, NULL) for name in function.__code__.co_freevars),
            tuple(self.capture(each, type(each).__name__, is_shared) for each in function.__defaults__ or ()),
            {name: self.capture(value, name, is_shared) for name, value in keyword_defaults.items()},
        )

    def load_global(self, function: Closure, name: str) -> Symbol:
        """Return the symbol for the global or built-in `name`, as `function` would look it up."""
        if type(function.globals) is dict and name in function.globals:
            return self.capture(function.globals[name], name, self._is_shared_namespace(function.globals))
        if type(function.globals) is dict and name in function.builtins:
            return self.capture(function.builtins[name], name)
        raise UnsupportedError(f"the undefined name `{name}`")

    def _is_shared_namespace(self, namespace: dict[str, Any]) -> bool:
        """Return whether `namespace` is that of an imported module, not a copy made with a function."""
        name = namespace.get("__name__", "")
        if getattr(sys.modules.get(name), "__dict__", None) is not namespace:
            return False
        if name.partition(".")[0] == "raymr":
            return False
        is_copied = name == "__main__" or module_shipping.is_local(name, namespace.get("__file__"))
        return not (self._location == "original" and is_copied)

    def load_attribute(self, owner: Captured | FutureInstance, name: str) -> Symbol:
        """Return the symbol for `owner.name`, if looking it up runs no code."""
        if isinstance(owner, FutureInstance):
            member = inspect.getattr_static(owner.cls, name, None)
            if type(member) is FunctionType:
                return BoundMethod(Captured(member, name), owner)
            if type(member) is staticmethod:
                return Captured(member.__func__, name)
            if type(member) is not MemberDescriptorType and hasattr(type(member), "__get__"):
                raise UnsupportedError(f"the attribute `{name}`")
            return Variable()
        value, path = owner.value, f"{owner.name}.{name}"
        if type(value) is Broadcast and name == "value":
            return self.capture(value.value, path) if self._location == "worker" else Variable()
        if type(value) is re.Pattern:
            self.reads_shared_global |= owner.is_shared
            return self.capture(getattr(value, name), path)
        if type(value) is ModuleType and name in vars(value):
            member = vars(value)[name]
            is_library_constant = value.__name__ in ("math", "string", "datetime")
            return self.capture(
                member, path, self._is_shared_namespace(vars(value)) and not is_library_constant
            )
        member = inspect.getattr_static(value, name, NULL)
        is_class = isinstance(value, type)
        default_lookup: Any = (type if is_class else object).__getattribute__
        if member is NULL or type(value).__getattribute__ is not default_lookup:
            raise UnsupportedError(f"the attribute `{path}`")
        is_own_attribute = not is_class and name in getattr(value, "__dict__", ())
        if type(member) is FunctionType and not (is_class or is_own_attribute):
            return BoundMethod(Captured(member, path, owner.is_shared), owner)
        if type(member) is staticmethod:
            member = member.__func__
        elif type(member) in (MemberDescriptorType, ClassMethodDescriptorType):
            member = getattr(value, name)
        elif (
            hasattr(type(member), "__get__") and not (is_class and callable(member)) and not is_own_attribute
        ):
            raise UnsupportedError(f"the attribute `{path}`")
        # A class that is pickled by value is still one object in a worker, whichever function it came with.
        is_shared = owner.is_shared or not (is_own_attribute or hasattr(type(value), "__slots__"))
        return self.capture(member, path, is_shared and type(member) is not BuiltinFunctionType)
