"""Where bytes go: one `ObjectStore` interface, on a disk, in a bucket, or over another store.

Only this package knows which of those a lake is.
"""
