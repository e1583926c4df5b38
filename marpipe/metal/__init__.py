"""The metal: its trace, its visual hull and its volume."""
