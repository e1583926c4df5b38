"""What a pipeline hands to its summary stages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from marpipe.core.display import Listed


@dataclass(frozen=True)
class Outcome[T]:
    """One step's result in one case and variant, with the values that the parameters had there."""

    case: str
    variant: str
    value: T
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Timing:
    """The time of one step in one case and variant. A shared step shows its one time under each variant."""

    case: str
    variant: str
    step: str
    stage: str
    seconds: float
    shared: bool


@dataclass(frozen=True, repr=False)
class RunInfo(Listed):
    """The run itself, which a pipeline names as `$run`.

    `failures` gives, by case, the step that failed. Those cases are left out of all outcomes and timings.
    """

    name: str
    description: str
    out: Path
    device: str
    parameters: dict[str, Any]
    timings: tuple[Timing, ...]
    failures: dict[str, str] = field(default_factory=dict, kw_only=True)

    def _facts(self) -> Mapping[str, object]:
        cases, variants = (
            dict.fromkeys(getattr(timing, axis) for timing in self.timings) for axis in ("case", "variant")
        )
        return {
            "name": self.name,
            "out": self.out,
            "device": self.device,
            "parameters": ", ".join(f"{name}={value}" for name, value in self.parameters.items()),
            "cases": len(cases),
            "variants": ", ".join(variants),
            "failures": [f"{case}, in the step {step}" for case, step in self.failures.items()],
        }
