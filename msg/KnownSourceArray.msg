# All that a hazard node remembers.

std_msgs/Header header  # frame_id is the world frame
KnownSource[] sources
