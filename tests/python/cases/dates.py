"""Dates and durations."""

GENERATORS = {}

CORNERS = ""
