"""The tuner: measure candidates for the schedules' parameters, and keep the best in the user's table."""
