"""The whole chain, for a scan and for a CT."""
