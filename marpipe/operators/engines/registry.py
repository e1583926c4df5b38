"""The engines by name."""

from typing import Literal

from marpipe.operators.engines import astra, tigre

Engine = Literal["marpipe", "astra", "tigre"]

OTHER_ENGINES = {"astra": astra, "tigre": tigre}  # each has library, project and fdk, in attenuation per mm
