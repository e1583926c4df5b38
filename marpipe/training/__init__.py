"""Training data and recipes: from a folder of CTs to a weight file."""
