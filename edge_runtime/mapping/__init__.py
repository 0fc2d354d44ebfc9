"""Whole fields after the flight: plots cut from mosaics and large clouds."""
