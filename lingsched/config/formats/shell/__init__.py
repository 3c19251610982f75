"""Works out the commands of a shell script and their arguments, with nothing in it run."""
