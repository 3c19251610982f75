"""One plan trains one small network in each framework. Run each as a script."""
