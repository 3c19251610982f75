"""A config that the tests of several commands share."""

# Rises from 0 to 1 at step 20, and falls to 0 at step 100.
TRIANGLE = "run: {length: 100}\nschedules: {lr: {cls: LinearRampupDecay, peak: 20, end: 100}}"
