"""Orders of tiles. A plan accepts any of them, and keeps its own."""

from typing import Any

from ._operation import refuse_name

IdentitySwizzle1, IdentitySwizzle2, IdentitySwizzle4, IdentitySwizzle8 = (f"IdentitySwizzle{n}" for n in (1, 2, 4, 8))
StridedDgradIdentitySwizzle1, StridedDgradIdentitySwizzle4 = (f"StridedDgradIdentitySwizzle{n}" for n in (1, 4))
HorizontalSwizzle, StridedDgradHorizontalSwizzle = "HorizontalSwizzle", "StridedDgradHorizontalSwizzle"
ThreadblockSwizzleStreamK = "ThreadblockSwizzleStreamK"


def __getattr__(name: str) -> Any:
    refuse_name(f"cutlass.swizzle.{name}")
