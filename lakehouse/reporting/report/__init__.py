"""The report: one HTML file that says whether to trust each table, and shows why.

It shows the diagnosis and what the monitor measures. It works out no state, saves nothing and sends
no alert.
"""
