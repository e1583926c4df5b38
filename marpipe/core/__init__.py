"""The data types, errors and the stage decorator that every other folder builds on."""
