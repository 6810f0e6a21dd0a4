"""Moving windows."""

GENERATORS = {}

CORNERS = ""
