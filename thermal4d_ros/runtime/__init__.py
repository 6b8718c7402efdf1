"""From frames to outputs: the code that the live node and the offline command share."""
