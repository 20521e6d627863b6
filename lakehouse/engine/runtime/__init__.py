"""What the steps of a build share: the request, the resources, and a way to run batches.

It knows where work runs, on threads or on Dask, and nothing of what the work is.
"""
