"""From a scanner's images to line integrals, and checks of the geometry against them."""
