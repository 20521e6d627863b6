"""Takes new deliveries into bronze: their bytes as they came, and their rows as text.

Connectors fetch, and formats parse. This package joins the two, and records what they found.
"""
