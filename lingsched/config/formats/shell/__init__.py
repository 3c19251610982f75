"""Static analysis of a shell script: finds its commands and their arguments without running it."""
