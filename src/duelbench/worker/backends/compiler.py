"""What a program needs of TensorFlow or JAX to compile its functions as the job's mode asks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from duelbench.worker.backend import Call, Program


class Compiler(ABC):
    """Compiles the functions of one program, and proves that it did."""

    #: Calls of a compiled function after which compiling is over.
    compile_calls = 1

    @abstractmethod
    def compiled(self, function: Callable[..., Any]) -> Any:
        """Return the function as the mode runs it. It takes and returns tensors."""

    @abstractmethod
    def to_device(self, arrays: Any) -> Any:
        """Return an array, or a dict of them, as tensors that no timed call has to copy."""

    @abstractmethod
    def compilations(self) -> int:
        """Return a count that grows with each trace or compilation."""

    @abstractmethod
    def facts(self, call: Call) -> dict[str, str]:
        """Return tags on how the program's call runs. Raise if it was not compiled as asked."""


class CompiledProgram(Program):
    """A program whose functions come from a ``Compiler``. Its constructor first calls ``use``."""

    def use(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self.compile_calls = max(self.compile_calls, compiler.compile_calls)

    def compilations(self) -> int:
        return self.compiler.compilations()

    def facts(self) -> dict[str, str]:
        return super().facts() | self.compiler.facts(self.call)
