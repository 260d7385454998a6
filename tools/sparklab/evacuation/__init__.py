"""A cluster whose nodes can be evacuated and then lost. It needs root."""
