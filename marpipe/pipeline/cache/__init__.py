"""Results kept on disk, under keys that name all that they depend on."""
