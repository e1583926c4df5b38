"""Finding metal in the volume and in the projections."""
