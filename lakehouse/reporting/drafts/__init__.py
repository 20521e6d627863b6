"""First projects, drafted from the profiles of a user's own files."""
