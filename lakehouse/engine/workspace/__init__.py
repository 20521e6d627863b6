"""A project joined to its lake and settings, and what the lake records of the project's code.

It opens and reads. It builds nothing and publishes nothing.
"""
