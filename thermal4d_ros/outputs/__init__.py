"""What a scene means to a robot: temperatures, velocities, hot regions, heat sources."""
