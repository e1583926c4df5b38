"""Networks, samplers, the training loop and weight files."""
