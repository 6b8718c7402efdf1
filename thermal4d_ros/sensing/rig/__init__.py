"""The rig checks itself: the rotation, gain and offset between cameras that overlap."""
