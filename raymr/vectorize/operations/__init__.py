"""The supported operations. Importing a module of this package adds its kernels to the table."""

from raymr.vectorize.operations import (
    characters,
    containers,
    matches,
    numbers,
    patterns,
    reductions,
    strings,
    temporal,
)
from raymr.vectorize.operations.table import apply_operation, is_supported

__all__ = [
    "apply_operation",
    "characters",
    "containers",
    "is_supported",
    "matches",
    "numbers",
    "patterns",
    "reductions",
    "strings",
    "temporal",
]
