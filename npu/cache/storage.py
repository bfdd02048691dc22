"""What `Memory` needs from the places where an executor keeps keys, values and recurrent state."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.typing import NDArray

from npu.arrays import Indices

LayerArrays = dict[int, tuple[NDArray[Any], ...]]  # by layer


class Rows(NamedTuple):
    """One layer's entries, each array [kv_heads, tokens, ...], in the storage's own type."""

    keys: NDArray[Any]
    values: NDArray[Any]


class KvStorage(Protocol):
    @property
    def nbytes(self) -> int: ...

    def resize(self, layer: int, capacity: int, keep: int) -> None:
        """Gives the layer `capacity` slots. The first `keep` stay as they are."""

    def read(self, layer: int, slots: Indices) -> Rows:
        """A copy."""

    def write(self, layer: int, slots: Indices, rows: Rows) -> None: ...

    def moved(self, layer: int, rows: Rows, distance: int) -> Rows:
        """The entries as they would be `distance` positions later."""


class StateStorage(Protocol):
    """The state of every recurrent layer. The executor updates it in each step."""

    @property
    def nbytes(self) -> int: ...

    def read(self) -> LayerArrays:
        """A copy."""

    def write(self, states: LayerArrays) -> None: ...

    def clear(self) -> None:
        """Sets it to zero."""


@runtime_checkable
class RecordingStorage(StateStorage, Protocol):
    """Tentative tokens leave records in it, which a later step folds into the state. `write` and `clear` drop them."""

    max_records: int
    recorded: int  # lowering it takes tokens back

    def read(self, records: int | None = None) -> LayerArrays:
        """A copy, with that many records folded in: by default, all."""
