"""FDK, and the iterative solver."""
