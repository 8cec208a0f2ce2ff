"""The pipeline's folder, and all that is stored in it."""
