"""Grouped reductions."""

GENERATORS = {}

CORNERS = ""
