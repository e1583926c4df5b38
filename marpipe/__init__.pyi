from .core.data import Projections as Projections
from .core.data import Trace as Trace
from .core.data import Volume as Volume
from .core.device import use_device as use_device
from .core.errors import MarpipeError as MarpipeError
from .core.geometry import Geometry as Geometry
from .core.grid import Grid as Grid
from .core.stage import stage as stage
