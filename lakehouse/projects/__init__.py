"""Loaders that turn what a user wrote into declarations. They compile and build nothing."""
