"""Carrying out a plan, case by case, in this process or on a cluster."""
