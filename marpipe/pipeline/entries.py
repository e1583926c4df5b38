"""The values of a pipeline, each of which knows where it was written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marpipe.io.yaml_file import Document, Keys

DEVICE_KINDS = ("cpu", "cuda")


@dataclass(frozen=True)
class Entry:
    """A scalar, a list of entries or a dict of entries."""

    value: Any
    document: Document
    keys: Keys

    @classmethod
    def of(cls, data: Any, document: Document, device_kind: str, keys: Keys = ()) -> "Entry":
        """Plain data as entries. A mapping of just `cpu` and `cuda` gives way to its value for this device."""
        if isinstance(data, Mapping):
            if set(data) == set(DEVICE_KINDS):
                return cls.of(data[device_kind], document, device_kind, (*keys, device_kind))
            data = {key: cls.of(item, document, device_kind, (*keys, key)) for key, item in data.items()}
        elif isinstance(data, list | tuple | range):
            data = [cls.of(item, document, device_kind, (*keys, index)) for index, item in enumerate(data)]
        return cls(data, document, keys)

    @property
    def is_step(self) -> bool:
        return isinstance(self.value, dict) and "stage" in self.value

    @property
    def is_override(self) -> bool:
        """Whether the value came from the caller, and not from a file."""
        return self.keys[:1] in self.document.overridden

    @property
    def place(self) -> str:
        return f"{self.document.path}:{self.document.lines.get(self.keys, 1)}"

    def holding(self, value: Any) -> "Entry":
        """Another value, written in the same place."""
        return Entry(value, self.document, self.keys)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return [item.plain() for item in self.value] if isinstance(self.value, list) else self.value

    def listed(self) -> list["Entry"]:
        """The items of a list, or any other entry alone."""
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, example: str) -> dict[str, "Entry"]:
        """The entries by name. Anything but a mapping or a blank is a problem."""
        if isinstance(self.value, dict):
            return self.value
        if self.value is not None:
            self.report(f"Expected names with values here, as in `{example}`, not {self.plain()!r:.60}.")
        return {}

    def report(self, message: str) -> None:
        self.document.report(self.keys, message)
