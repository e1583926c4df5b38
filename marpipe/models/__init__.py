"""Networks, samplers and weight files."""
