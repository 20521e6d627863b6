"""The report: one HTML file that says whether to trust each table, and shows why.

It presents what the rest of the package measures. It saves no state and sends no alert.
"""
