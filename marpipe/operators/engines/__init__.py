"""ASTRA and TIGRE as engines, and conversions to and from their geometries and arrays."""
