"""Reading and writing volumes, scans and geometries."""
