# One fire, hot object, heating surface or moving body. Vectors are in the frame of the enclosing HotRegionArray.

uint32 id                              # stays with the region for as long as it lasts
geometry_msgs/Point centre             # m
geometry_msgs/Vector3 extent           # m, full size along the frame's axes
float32 peak_kelvin                    # gas temperature of a flame, apparent temperature of a solid
float32 radiant_power                  # W above ambient, in all directions together
geometry_msgs/Vector3 gas_velocity     # m/s, mean over the flame; zero for a solid
geometry_msgs/Vector3 spread_velocity  # m/s, of the region itself: a fire's spread, a body's motion
bool saturated                         # measured on clipped pixels: it may be hotter
bool flame                             # false for a solid
bool moving                            # a solid that moves, such as a person; it may be cool
bool heating                           # a surface that was warming when last seen; it may be cool
float32 rate                           # K/s of its fastest part; zero unless it is heating
float32 time_to_limit                  # s until heat.limit_k; 0 once past it, inf if not foreseen
