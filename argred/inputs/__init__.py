"""Each kind of array that a user may pass, and the one description that they all become."""
