"""The connectors for logs. A range of a log is a delivery, and its position commits with it."""
