"""The settings that laboratory scanners save beside their views."""
