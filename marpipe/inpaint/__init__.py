"""Filling the metal trace, and putting the metal back."""
