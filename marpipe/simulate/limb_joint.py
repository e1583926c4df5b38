"""Finding the knee joint along a leg."""

from marpipe.core.data import Volume


def find_joint_slice(limb: Volume) -> int | None:
    """The slice between femur and tibia in an isolated leg, or None where it shows no knee."""
    return None
