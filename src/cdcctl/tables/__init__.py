"""What a table is to the pipeline: its description, names, selection and state. Nothing here does I/O."""
