"""The rules of `lint`, in a file for each thing that they look at."""
