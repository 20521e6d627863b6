"""One HTML file that says whether to trust each table, and shows why."""
