"""What each counter means: the only place that knows the profilers' metric names."""
