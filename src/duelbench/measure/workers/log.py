"""A worker's output, bounded however much it prints."""

_KEPT_BYTES = 128 * 1024  # at each end


class Log:
    """Keeps the beginning and the end of what it is given, and counts what lay between."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped_bytes = 0

    def add(self, data: bytes) -> None:
        room_in_head = _KEPT_BYTES - len(self._head)
        self._head += data[:room_in_head]
        self._tail += data[room_in_head:]
        excess_bytes = len(self._tail) - _KEPT_BYTES
        if excess_bytes > 0:
            del self._tail[:excess_bytes]
            self._dropped_bytes += excess_bytes

    def text(self) -> str:
        gap = f"\n[{self._dropped_bytes:,} bytes left out]\n" if self._dropped_bytes else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")
