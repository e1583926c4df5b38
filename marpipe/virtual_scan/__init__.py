"""Correcting a CT whose projections are gone, by scanning it again in the computer."""
