"""Reading and writing: whole files, files that grow, and TensorBoard's event files."""
