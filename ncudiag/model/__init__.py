"""Work, time, waves and clocks: the one model behind every answer."""
