"""What a plan's optimizer means, apart from any framework."""
