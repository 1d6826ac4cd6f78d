"""Methods for models with hundreds or thousands of parameters. `choice` is the place to start reading."""
