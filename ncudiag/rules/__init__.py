"""One file per cause under `causes/`, and the engine that prices what they detect."""
