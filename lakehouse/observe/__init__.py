"""Looking at a lake without changing it: its status, and answers to queries."""
